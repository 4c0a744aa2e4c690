"""Sizes as people read them."""


def tell_size(size: float) -> str:
    for unit in ("B", "kB", "MB", "GB", "TB"):
        if size < 999.5 or unit == "TB":
            break
        size /= 1000
    return f"{size:,.{int(unit != 'B' and size < 9.95)}f} {unit}"


def tell_range(least: float, most: float) -> str:
    low, high = tell_size(least), tell_size(most)
    return high if low == high else f"{low.removesuffix(high[high.index(' ') :])} to {high}"

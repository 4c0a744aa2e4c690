import datetime as dt
import shutil

import pytest

from stampsync.config import Choice
from stampsync.query.context import Query
from stampsync.query.status import gather
from stampsync.report import page as page_module

RANGE = ["--date", "2024-01-01", "--to", "2024-03-30"]


def expect(locator):
    from playwright.sync_api import expect  # Only the tests that start a browser need it installed.

    return expect(locator)


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    program = shutil.which("chromium") or shutil.which("chromium-browser")
    assert program, "chromium is not on PATH"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


@pytest.fixture
def visit(browser, site):
    """Open page.html. It must ask for nothing else, and cause no error."""
    trouble, contexts = [], []

    def visit(**options):
        url = (site.home / "page.html").as_uri()
        contexts.append(browser.new_context(offline=True, **options))
        page = contexts[-1].new_page()
        page.on("request", lambda request: request.url == url or trouble.append(request.url))
        page.on("console", lambda message: trouble.append(message.text))
        page.on("pageerror", lambda error: trouble.append(error))
        page.goto(url)
        return page

    yield visit
    for context in contexts:
        context.close()
    assert not trouble


@pytest.fixture
def morning(stores):
    """The page of a morning with one store in each state; gives the delivery that was late."""
    stores.land("store_A_20240115.csv")
    stores.land("store_C_20240115.csv", "")
    stores.run_at("2024-01-15T05:00")
    stores.land("store_B_20240115.csv", "its own")
    [delivery] = [event for event in stores.run_at("2024-01-15T08:07") if event.event == "delivered"]
    stores.land("store_B_20240116.csv", "the next day's")
    stores.run_at("2024-01-16T05:30")
    assert stores.run("status", *RANGE, "--html", "page.html").code == 0
    return delivery


@pytest.fixture(params=[(1280, 800), (360, 700)], ids=["desktop", "phone"])
def screen(request):
    return dict(zip(("width", "height"), request.param, strict=True))


def test_names_are_escaped(site, odd_names):
    site.config('[[feed]]\nname = "<b>"\nsource = "landing"\ndestination = "raw"\nmatch = "x"')
    for name in odd_names:
        site.land(name)
    site.run("status", "--html", "page.html")
    page = (site.home / "page.html").read_text(encoding="utf-8")
    assert "&lt;img src=x&gt;.csv" in page
    assert "<h2>&lt;b&gt;" in page
    assert "<img" not in page
    assert "\x1b" not in page


@pytest.mark.servers
def test_a_cell_shows_its_files_and_checksums(morning, visit):
    page = visit(timezone_id="Asia/Tokyo")
    page.get_by_label("B, 2024-01-15: late").click()
    expect(page.locator("dialog")).to_contain_text(morning.checksum)
    expect(page.locator("dialog")).to_contain_text("delivered 2024-01-15 08:07")
    expect(page.locator("dialog")).not_to_contain_text("store_A")
    page.get_by_role("button", name="Close").click()
    page.get_by_label("C, 2024-01-15: rejected").click()
    expect(page.locator("dialog")).to_contain_text("it is empty")
    deadline, early, late = (page.locator(f".plot-{name}").bounding_box() for name in ("deadline", "on_time", "late"))
    assert late["y"] < deadline["y"] < early["y"]


@pytest.mark.servers
def test_it_suits_a_phone_the_dark_and_eyes_that_see_no_colour(morning, visit):
    looks = set()
    for scheme in ("light", "dark"):
        page = visit(color_scheme=scheme, viewport={"width": 340, "height": 700})
        cells = page.locator(".grid [title*='2024-01-15']")
        expect(cells).to_have_count(4)
        assert page.evaluate("document.documentElement.scrollWidth") == 340
        assert len(set(cells.evaluate_all("all => all.map(cell => getComputedStyle(cell, '::before').content)"))) == 4
        looks.add(page.locator("body").evaluate("body => getComputedStyle(body).backgroundColor"))
    assert len(looks) == 2


@pytest.mark.servers
def test_without_scripts_it_still_tells_what_is_wrong(morning, visit):
    page = visit(java_script_enabled=False)
    expect(page.get_by_label("2024-01-15: 2 of 4 came; D missing; C rejected; B late")).to_be_visible()
    expect(page.locator(".stuck")).to_contain_text("store_C_20240115.csv")
    expect(page.locator("svg")).to_have_count(2)


@pytest.mark.servers
def test_odd_names_are_text_in_a_large_grid(site, visit):
    names = [f"ST{number:03}" for number in range(60)] + ["<img src=x>"]
    site.feed(f'match = "{{store}}.csv"\nexpect = {{ store = {names} }}')
    site.land("<img src=x>.csv")
    site.once()
    site.land("<img src=y>.txt")
    site.run("status", "--date", "2024-01-15", "--html", "page.html")
    page = visit()
    expect(page.locator("tbody tr")).to_have_count(25)
    page.get_by_role("button", name="Show more").click()
    expect(page.locator("tbody tr")).to_have_count(50)
    page.get_by_role("searchbox").fill("IMG")
    expect(page.locator("tbody th")).to_have_text(["<img src=x>"])
    page.locator("tbody button").click()
    expect(page.locator("dialog")).to_contain_text("<img src=x>_20240115.csv")
    expect(page.locator(".stuck")).to_contain_text("<img src=y>.txt")
    expect(page.locator("img")).to_have_count(0)


@pytest.mark.servers
def test_past_the_limit_the_older_dates_point_to_the_log(site, visit, monkeypatch):
    site.feed()
    for day in (15, 16):
        site.land(f"a_202401{day}.csv")
    site.once(date=None)
    monkeypatch.setattr(page_module, "MOST_FILES", 1)
    with Query(Choice(config=site.home / "stampsync.toml")) as query:
        statuses = gather(query, query.dates("2024-01-15", "2024-01-16"), None, 60)
        page_module.save_page(site.home / "page.html", query, statuses, Choice())
    page = visit()
    for day, text in ((16, "a_20240116.csv"), (15, "stampsync log --date 2024-01-15")):
        page.get_by_label(f"2024-01-{day}: 1 file").click()
        expect(page.locator("dialog")).to_contain_text(text)
        page.keyboard.press("Escape")


@pytest.mark.servers
@pytest.mark.parametrize("scripts", [True, False])
def test_it_opens_with_the_feeds_in_trouble_and_folds_the_rest(site, visit, screen, scripts):
    feed = '[[feed]]\nname = "f{0}"\nsource = "landing/{0}"\ndestination = "raw/{0}"\nexpect = true\n'
    site.config("".join(map(feed.format, range(30))))
    for number in range(30):
        site.land(f"{number}/a.csv")
    (site.landing / "20/a.csv").unlink()
    site.once()
    (site.landing / "29").rmdir()
    site.run("status", "--date", "2024-01-15", "--html", "page.html")
    page = visit(viewport=screen, java_script_enabled=scripts)
    expect(page.locator("nav h2")).to_have_text("2 of 30 feeds need attention")
    expect(page.locator("nav li")).to_have_text(
        ["f29 unreachable", "f20 1 missing; latest: f20 missing for 2024-01-15"]
    )
    expect(page.locator("nav li").last).to_be_in_viewport()
    expect(page.locator(".feed[open] h2")).to_have_text(["f29 unreachable; 1 on time", "f20 1 missing"])
    expect(page.locator(".alarm .command")).to_have_text("stampsync check --feed f29")
    page.get_by_role("link", name="f20").click()
    expect(page.get_by_role("heading", name="f20")).to_be_in_viewport()
    healthy = page.locator(".feed").last
    expect(healthy.locator(".calendar")).to_be_hidden()
    healthy.locator("summary").click()
    expect(healthy.locator(".calendar")).to_be_visible()
    if scripts:
        expect(healthy.get_by_label("f28, 2024-01-15: on time")).to_be_visible()
        colours = page.locator(".calendar .on_time").evaluate_all("all => all.map(d => getComputedStyle(d).background)")
        assert colours[0] != colours[-1]
        assert page.evaluate("document.documentElement.scrollWidth") == screen["width"]


@pytest.mark.servers
def test_a_cell_tells_when_its_file_came_where_it_is_and_what_nearly_came(stores, today, visit, screen):
    date = today + dt.timedelta(days=2)
    landed = stores.land(f"store_A_{date:%Y%m%d}.csv").stat().st_ctime
    [delivery] = [event for event in stores.run_at(f"{date}T09:00") if event.event == "delivered"]
    stores.land("store_B_20240115.csv.part")
    stores.run("status", "--date", str(date), "--html", "page.html")
    page = visit(viewport=screen)
    page.get_by_label(f"A, {date}: on time").click()
    came = f"came {dt.datetime.fromtimestamp(landed, dt.UTC):%Y-%m-%d %H:%M}"
    for text in (came, f"delivered {date} 09:00", delivery.destination, delivery.source):
        expect(page.locator("dialog")).to_contain_text(text)
    stores.run("status", "--date", "2024-01-15", "--html", "page.html")
    page.reload()
    page.get_by_label("B, 2024-01-15: missing").click()
    expect(page.locator("dialog")).to_contain_text("store_B_20240115.csv.part is an unfinished upload")
    expect(page.locator("dialog .command")).to_contain_text("stampsync excuse B --date 2024-01-15")
    assert page.locator("dialog").evaluate("dialog => dialog.scrollWidth <= dialog.clientWidth")


@pytest.mark.servers
def test_past_the_limit_a_gap_says_where_its_command_is(stores, visit, monkeypatch):
    monkeypatch.setattr(page_module, "MOST_COMMANDS", 4)
    with Query(Choice(config=stores.home / "stampsync.toml")) as query:
        statuses = gather(query, query.dates("2024-01-15", "2024-01-16"), None, 60)
        page_module.save_page(stores.home / "page.html", query, statuses, Choice())
    page = visit()
    for day, text in ((16, "stampsync excuse A --date 2024-01-16"), (15, "stampsync status -v --date 2024-01-15")):
        page.get_by_label(f"A, 2024-01-{day}: missing").click()
        expect(page.locator("dialog")).to_contain_text(text)
        page.keyboard.press("Escape")


@pytest.fixture
def chain(site):
    """The page of 90 dates and 40 stores, whose long names differ only in the middle. Only the first ever sent."""
    names = [f"Northern Retail Holdings branch {number:02} of the Greater Lakes District" for number in range(40)]
    site.feed(f'match = "{{store}}.csv"\nexpect = {{ store = {names} }}\ndue = "06:00"')
    site.land(f"{names[0]}.csv")
    site.once()
    site.run("status", *RANGE, "--html", "page.html")
    return names


@pytest.mark.servers
def test_no_list_or_name_is_cut_without_a_word(chain, visit, screen):
    page = visit(viewport=screen)
    expect(page.locator(".dates dt:visible")).to_have_count(8)
    page.get_by_text("82 earlier dates with gaps").click()
    expect(page.locator(".dates dt:visible")).to_have_count(90)
    label = page.locator("tbody th span").first
    expect(label).to_have_text(chain[1])
    assert label.evaluate("span => span.scrollWidth <= span.clientWidth && span.scrollHeight <= span.clientHeight")
    assert page.evaluate("document.documentElement.scrollWidth") == screen["width"]
    page.get_by_label("2024-01-15: 1 of 40 came").click()
    expect(page.locator("dialog h3")).to_have_text(["39 missing", "1 late", "Files"])
    expect(page.locator("dialog b")).to_have_text([*chain[1:], chain[0]])


@pytest.mark.servers
def test_the_grid_is_one_tab_stop_and_its_dates_stay_in_view(chain, visit, screen):
    page = visit(viewport=screen)
    focused = page.locator(":focus")

    def press(*keys):
        for key in keys:
            page.keyboard.press(key)
        return focused.get_attribute("aria-label")

    expect(page.locator("tbody tr")).to_have_count(25)
    page.locator(".feed > summary").focus()
    assert press("Tab").startswith("2024-03-30")
    assert press("ArrowUp", "ArrowLeft").startswith("2024-03-22")
    assert press("Tab", "Tab", "ArrowRight") == f"{chain[1]}, 2024-03-30: missing"
    assert press("Home", "ArrowRight", *["ArrowDown"] * 26) == f"{chain[27]}, 2024-01-02: missing"
    expect(page.locator("thead th").nth(1)).to_be_in_viewport()
    assert focused.evaluate(
        "cell => (box => document.elementFromPoint(box.x + 5, box.y + 5) === cell)(cell.getBoundingClientRect())"
    )
    page.keyboard.press("Enter")
    expect(page.locator("dialog h2")).to_have_text(f"{chain[27]}, 2024-01-02: missing")
    assert press("Escape", "Tab", "Shift+Tab") == f"{chain[27]}, 2024-01-02: missing"
    page.keyboard.press("Tab")
    expect(focused).to_contain_text("earlier dates")

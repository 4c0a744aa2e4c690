"""The `table` check."""


def test_it_reads_a_file_as_the_steps_will_and_counts_its_rows(site):
    site.feed("""
[feed.table]
columns = ["id", "n"]
types = { n = "integer" }
footer = "TRL,{rows}"
[[feed.check]]
type = "table"
min_rows = 1
max_rows = 2
""")
    bad = {
        "below min_rows": "id,n\nTRL,0\n",
        "above max_rows": "id,n\na,1\nb,2\nc,3\nTRL,3\n",
        "counts 2 rows": "id,n\na,1\nTRL,2\n",
        "'many'": "id,n\na,many\nTRL,1\n",
        "lacks": "id,m\na,1\nTRL,1\n",
        "not a table": "<!DOCTYPE html>\n<html><body>Error</body></html>\n",
    }
    for number, text in enumerate(bad.values()):
        site.land(f"{number}.csv", text)
    site.land("good.csv", "id,n\na,1\nTRL,1\n")
    result = site.once()
    assert result.counts == {"delivered": 1, "rejected": len(bad)}
    for words, event in zip(bad, sorted(result.events("rejected"), key=lambda one: one["source"]), strict=True):
        assert words in event["reason"]

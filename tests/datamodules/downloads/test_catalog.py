from datamodules.downloads.catalog import DOWNLOADS


def test_catalog_lists_https_first_and_no_retired_hosts():
    for download in DOWNLOADS.values():
        urls = download.files[0].urls
        assert urls[0].startswith("https://")
        assert not any("people.eecs" in url for url in urls)
    assert "thor.robots.ox.ac.uk" in DOWNLOADS["pets"].files[0].urls[0]

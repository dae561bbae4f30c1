import shlex

from bs4 import BeautifulSoup
from channels.packages import Notes, make, run

from repack.destinations.folder import Folder

HOSTILE = "</pre><script>alert(1)</script> \"' $(touch x)\n<!-- packages -->"


def page(channel):
    return BeautifulSoup((channel / "index.html").read_text(), "html.parser")


def test_the_page_shows_pins_origin_and_the_install_line(tmp_path):
    origin = {"project": "demo", "install": ["python=3.12", "app=1.10=*cuda*"]}
    files = [
        make(tmp_path, "app", "1.9"),
        make(tmp_path, "app", "1.10", depends=["cudnn >=9,<10"], origin=origin),
        make(tmp_path, "libdnn", subchannel="cuda-libs-old"),
    ]
    Folder(channel := tmp_path / "channel").publish(files, Notes())
    newest, older, library = page(channel).find_all("details")
    assert older.summary.text.startswith("1.9 ")
    assert "cudnn >=9,<10" in newest.text
    assert f"app-1.10.whl\nsha256 {'ab' * 32}" in newest.text
    assert newest.pre.text == (
        "conda create -n demo --override-channels -c CHANNEL -c conda-forge "
        "python=3.12 'app=1.10=*cuda*'"
    )
    assert (channel / library.a["href"]).is_file()
    assert "-c CHANNEL/cuda-libs-old" in page(channel).text


def test_metadata_stays_text(tmp_path):
    origin = {"project": HOSTILE, "wheel": HOSTILE, "sha256": "\ud800", "install": [HOSTILE]}
    files = [make(tmp_path, "app", depends=[HOSTILE], license=HOSTILE, origin=origin)]
    files.append(make(tmp_path, "bad"))
    Folder(channel := tmp_path / "channel").publish(files, Notes())
    run("yank", files[1][0].filename, "--to", channel, "--reason", HOSTILE)
    soup = page(channel)
    assert len(soup.find_all("script")) == 1
    assert soup.text.count(HOSTILE) == 4
    words = shlex.split(soup.pre.text)
    assert (words[3], words[-1]) == (HOSTILE, HOSTILE)
    assert soup.mark.text == "yanked"

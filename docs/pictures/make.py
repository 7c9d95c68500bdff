"""Remake the guides' pictures: run their jobs, and photograph parts of each report.

    uv run python docs/pictures/make.py [NAME...]

It needs `chromium` on the path. The commands' output is printed, for the guides to quote.
"""

import re
import shutil
import subprocess
import sys
import tempfile
from contextlib import chdir
from pathlib import Path

from PIL import Image, ImageChops

from ohrl.cli import main

HERE = Path(__file__).resolve().parent
FILE = re.compile(r'^```\w+ title="(.+?)"\n(.*?)^```', re.MULTILINE | re.DOTALL)
SECTION = re.compile(r"<section>\n<h2>(.*?)</h2>.*?</section>", re.DOTALL)
WIDTH, TALLEST = 900, 2000

FIRST = "run inventory.toml --samples 300 --out first"
OFFERS = "fit customers.csv --problem customers.toml --out offers"
RACE = "compare taxi --methods hs-lspi maxq-tuned q-learning-tuned --samples 20000 --seeds 3"
PICTURES = {  # the command, whether to show the report's opening, and the sections to show
    "inventory": (FIRST, True, ["Learning curve", "Model"]),
    "cartpole": (
        "run cart.toml --samples 200 --episodes 5 --axes angle spin --out cart",
        True,
        ["Value and action"],
    ),
    "verdict": (OFFERS, True, ["The policy in short"]),
    "gains": (OFFERS, False, ["Where the policy differs", "The gains"]),
    "race": (f"{RACE} --out race", False, ["Learning curves"]),
}


def write_inputs():
    """Write the files that the guides show, and the table of customers."""
    for page in HERE.parent.glob("guide-*.md"):
        for name, text in FILE.findall(page.read_text(encoding="utf-8")):
            Path(name).write_text(text, encoding="utf-8")
    script = HERE.parent.parent / "examples/retention/make_log.py"
    subprocess.run([sys.executable, script], check=True)


def report(command):
    """The report that a command writes. Each command runs once."""
    path = Path(command.split()[-1], "report.html")
    if not path.exists():
        print(f"\n$ ohrl {command}", flush=True)
        assert main(command.split()) == 0
    return path.read_text(encoding="utf-8")


def excerpt(page, opening, titles):
    """The page with only the named sections."""
    sections = {found[1]: found[0] for found in SECTION.finditer(page)}
    start = page[: page.index("<section>" if opening else "<h1>")]
    return start + "".join(sections[title] for title in titles)


def photograph(page, target):
    """Save the page as a small PNG, without its empty margins."""
    source = Path("page.html").resolve()
    source.write_text(page, encoding="utf-8")
    flags = f"--headless --no-sandbox --screenshot=page.png --window-size={WIDTH},{TALLEST}"
    subprocess.run(["chromium", *flags.split(), source.as_uri()], check=True, capture_output=True)
    image = Image.open("page.png").convert("RGB")
    _, top, _, bottom = ImageChops.invert(image).getbbox()
    image = image.crop((0, top - 12, WIDTH, bottom + 12))
    image.quantize(128, Image.Quantize.MAXCOVERAGE, kmeans=3).save(target, optimize=True)


if __name__ == "__main__":
    if not shutil.which("chromium"):
        sys.exit("chromium is not on the path")
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        write_inputs()
        for name in sys.argv[1:] or PICTURES:
            command, *shown = PICTURES[name]
            photograph(excerpt(report(command), *shown), HERE / f"{name}.png")

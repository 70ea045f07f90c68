"""The HTML report, in headless Chromium."""

import shutil

import pytest
from selenium import webdriver
from selenium.webdriver.common.by import By


@pytest.fixture(scope="module")
def browser():
    options = webdriver.ChromeOptions()
    options.binary_location = shutil.which("chromium")
    for flag in (
        "headless",
        "no-sandbox",
        "disable-dev-shm-usage",
        "disable-background-networking",
        "window-size=1280,1000",
    ):
        options.add_argument(f"--{flag}")
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    with webdriver.Chrome(options, webdriver.ChromeService(shutil.which("chromedriver"))) as driver:
        yield driver


@pytest.fixture
def open_report(browser, shardcheck, tmp_path):
    def load(*arguments, status=0):
        shardcheck(*arguments, "--html", tmp_path / "report.html", status=status)
        browser.get((tmp_path / "report.html").as_uri())
        return browser

    yield load
    # The page's policy forbids every request, and an attempt would be logged like an error.
    assert browser.get_log("browser") == []


def find(page, selector):
    return page.find_element(By.CSS_SELECTOR, selector)


def point_at(page, section, across, down):
    """What the readout says with the pointer at those shares of the section's first drawing."""
    page.execute_script(
        """const [canvas, across, down] = arguments;
        const box = canvas.getBoundingClientRect();
        canvas.dispatchEvent(new MouseEvent("mousemove",
            {clientX: box.left + across * box.width, clientY: box.top + down * box.height}));""",
        find(page, f".{section} canvas"),
        across,
        down,
    )
    return find(page, f".{section} .readout").text


def choose_tensor(page, name):
    find(page, ".mesh input").clear()
    find(page, ".mesh input").send_keys(name)


def test_each_rank_shows_its_piece(open_report, tmp_path):
    spec = tmp_path / "spec.yaml"
    spec.write_text("""
        mesh: [a: 2, b: 2]
        inputs:
          uneven: normal([5, 3])
          zig: normal([8])
          fused: normal([12])
        model: [y: uneven]
        place:
          uneven: [[b, a], null]
          zig: {b: zigzag(0)}
          fused: {a: "strided(0, 3)"}
        """)
    page = open_report("plan", spec)
    for name, last_rank_holds in {
        "uneven": "[4:5, :]",
        "zig": "[2:4 + 4:6]",
        "fused": "[2:4 + 6:8 + 10:12]",
    }.items():
        choose_tensor(page, name)
        assert point_at(page, "mesh", 0.9, 0.5) == f"rank 3 (a=1 b=1) holds {last_rank_holds}"


def test_the_heat_map_shows_where_a_tensor_differs(open_report, tmp_path):
    spec = tmp_path / "spec.yaml"
    spec.write_text("""
        mesh: [tp: 2]
        inputs:
          x: normal([4, 4])
        model:
          - y:
              local: [v: x + 0.25 * rank(tp)]
              out: {tp: shard(1)}
        place: {x: {tp: shard(1)}}
        """)
    page = open_report("run", "specs/starters/mlp.yaml", spec, status=1)
    assert point_at(page, "heat", 0.1, 0.1) == "rows 0:1, columns 0:1: off by 0.00"
    assert point_at(page, "heat", 0.9, 0.6) == "rows 2:3, columns 3:4: off by 0.250"
    assert find(page, ".heat canvas").size["width"] > 600
    assert find(page, ".heat .top").text.split() == ["tp=0", "tp=1"]
    assert find(page, ".heat .x").text.endswith("index in dim 1")
    find(page, "nav .pass").click()
    assert not page.find_elements(By.CSS_SELECTOR, ".heat")


def test_a_hang_shows_its_cycle(open_report):
    words = find(open_report("plan", "specs/bugs/both-peers-send-first/bug.yaml"), ".waits").text
    assert (
        "rank 0 in send" in words
        and "rank 1 in send" in words
        and words.endswith("waits for rank 0")
    )


def test_a_jobs_hang_is_drawn_by_host(open_report, tmp_path):
    markup = "<img src=x>"
    lines = [f"(Worker pid=2, ip=10.0.0.1) [rank2]: ValueError: {markup}"] + [
        f"(Worker pid={rank}, ip=10.0.0.{rank // 2}) [rank{rank}]:[Rank {rank}] Watchdog caught "
        "collective operation timeout: WorkNCCL(SeqNum=9, OpType=ALLREDUCE, Timeout(ms)=1) ran"
        for rank in (0, 1, 3)
    ]
    (tmp_path / "job.log").write_text("\n".join(lines) + "\n")
    page = open_report("trace", tmp_path / "job.log", status=1)
    waiters, awaited = page.find_elements(By.CSS_SELECTOR, ".waits .hosts")
    assert waiters.text.split("\n") == ["10.0.0.0", "ranks 0-1", "10.0.0.1", "rank 3"]
    assert awaited.text.split("\n") == ["10.0.0.1", "rank 2"]
    assert "all_reduce" in find(page, ".waits .link").text
    assert markup in find(page, ".verdict").text and not page.find_elements(By.TAG_NAME, "img")


def test_the_pipeline_has_its_bubble_and_the_timeline_its_ops(open_report):
    page = open_report("plan", "specs/starters/pipeline.yaml")
    assert "37.5%" in find(page, ".pipeline h2").text
    assert point_at(page, "pipeline", 0.01, 0.1) == "pp=0: microbatch 0, forward through chunk 0"
    assert point_at(page, "pipeline", 0.06, 0.9) == "Point at a pass for its microbatch."
    assert point_at(page, "timeline", 0.001, 0.9).startswith("matmul for layers.0.wide. Holds ")
    assert len(page.find_elements(By.CSS_SELECTOR, ".timeline canvas")) == 4


def test_16384_ranks_make_a_small_page(open_report, tmp_path):
    page = open_report("plan", "specs/llama3/405b.yaml")
    assert find(page, ".overview .lead").text.startswith("Fits: the worst device needs")
    assert find(page, ".pipeline .x").text.endswith("time (s)")
    assert find(page, ".timeline b").text == "pp=0"
    choose_tensor(page, "head.w")
    assert (
        point_at(page, "mesh", 0.998, 0.995)
        == "rank 16383 (dp=127 pp=15 cp=0 tp=7) holds [112224:128256, :]"
    )
    assert point_at(page, "mesh", 0.002, 0.005).endswith("holds nothing")
    assert (tmp_path / "report.html").stat().st_size < 8 << 20


def test_a_sweep_opens_on_its_table_and_its_plot(open_report):
    sweep = "--set=sweep={train.microbatches: [8, 2]}"
    page = open_report("plan", "specs/starters/pipeline.yaml", "--set=hardware=h100", sweep)
    rows = page.find_elements(By.CSS_SELECTOR, ".plans tr")
    assert [row.text.split()[1] for row in rows] == ["microbatches", "2", "8"]
    assert find(page, ".plot .x").text.endswith("(GiB)")
    rows[2].click()
    assert "train.microbatches=8" in find(page, ".verdict").text


def test_a_specs_text_stays_text(open_report, tmp_path):
    markup = "</script><!--<script><img src=x onerror=\"document.title='changed'\">"
    spec = tmp_path / "<b>{}.yaml"
    spec.write_text(f"model: [y: ones(1) / 0]  # {markup}")
    page = open_report("run", spec, status=1)
    assert markup in find(page, ".verdict").text and "<b>{}.yaml" in find(page, "nav").text
    assert page.title == "shardcheck" and not page.find_elements(By.CSS_SELECTOR, "img, nav b")

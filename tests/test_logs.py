import re

import pytest

from support.agents import agent

PROGRAM = """
    import logging
    runvigil.install()
    with runvigil.run("bot", input="hello") as run:
        say(run.id)
        ask(run)
        with run.tool_call("search", {"key": "sk-" + "a" * 30}) as call:
            call.fail("no\\n12:00:00 INFO forged \\x1b[31m")
        logging.getLogger("shop").warning("inside")
        try:
            raise ValueError("x\\n12:00:00 INFO forged")
        except ValueError:
            logging.getLogger("shop").exception("caught")
    logging.getLogger("shop").warning("outside")
"""


@pytest.mark.heavy
@pytest.mark.parametrize(
    ("level", "shown"),
    [
        ("system", []),
        ("ERROR", []),
        ("INFO", ["bot started", "tool search", "bot ended"]),
        ("debug", ["bot started", "model gpt-4o", "tool search", "bot ended"]),
    ],
)
def test_the_console_is_as_brief_as_its_level_and_the_file_has_everything(tmp_path, level, shown):
    out, err = agent(f"runvigil.setup_logging({level!r}, 'logs/agent.log')", PROGRAM)
    stored = (tmp_path / "logs" / "agent.log").read_text()
    assert re.findall("bot started|model gpt-4o|tool search|bot ended", err) == shown
    assert "100 in (0 cached), 10 out, $0.000350" in stored
    assert "input of bot: hello" in stored
    assert re.search(r"shop <string>:\d+ ", stored)
    for text in (err, stored):
        assert "runvigil: installed" in text
        assert f"[run {out.strip()}] caught" in text
        assert (f"[run {out.strip()}] inside" in text) == (text is stored or level != "ERROR")
        assert not re.search(r"\] outside|^12:00:00 INFO forged|\x1b|sk-a", text, re.MULTILINE)


def test_content_follows_the_content_setting():
    _, err = agent("runvigil.install(content='none'); runvigil.setup_logging('debug')", PROGRAM)
    assert ("bot ended" in err, "hello" in err) == (True, False)


def test_a_librarys_debug_lines_show_only_once_its_own_level_is_set():
    program = """
        import filelock, logging
        runvigil.setup_logging("debug")
        logging.getLogger("shop").debug("the application's own")
        filelock.FileLock("unasked").acquire()
        logging.getLogger("filelock").setLevel(logging.DEBUG)
        filelock.FileLock("wanted").acquire()
    """
    _, err = agent(program)
    assert ("the application's own" in err, "unasked" in err, "wanted" in err) == (True, False, True)


def test_an_application_that_has_its_own_console_gets_no_line_twice():
    setup = """
        import logging
        logging.basicConfig(format="own %(runvigil_run_id)s %(message)s")
        runvigil.setup_logging(); runvigil.setup_logging()
    """
    out, err = agent(setup, PROGRAM)
    assert (err.count("inside"), err.count("bot ended"), f"own {out.strip()} inside" in err) == (1, 1, True)


def test_without_the_call_there_is_no_handler():
    out, _ = agent(PROGRAM, "say(logging.getLogger().handlers, logging.getLogger('runvigil').handlers)")
    assert out.endswith("[] []\n")

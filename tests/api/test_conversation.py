import fcntl
import io
import os
import pty
import select
import struct
import subprocess
import sys
import termios
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest
from rich.console import Console

import synthetic
import tiny
from command_line import assert_refused
from steercurve import Conversation, InputError, Run, steer
from steercurve.commands.conversation import answer_once
from steercurve.engine.checkpoint import Checkpoint
from steercurve.formats.run_folder import save_records
from steercurve.reporting.deploy_lines import deploy_lines
from steercurve.reporting.replies import Side, print_sides, showing_progress
from tiny_when import MEETS, MISSES, WhenStudy
from unswept import ALPHA, run_of

TOKENS = 6
PROMPTS = ["What is the weather like?", "And the tea?", "Go"]
HIDE_CURSOR, SHOW_CURSOR = "\x1b[?25l", "\x1b[?25h"
PATIENCE = 120  # seconds


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return run_of(tmp_path_factory.mktemp("model"), tiny.model())


@pytest.fixture(scope="module")
def folder(run, tmp_path_factory):
    save_records(run.records, folder := tmp_path_factory.mktemp("run"))
    return folder


def by_hand(run, turns, system=None):
    """The replies of `generate` inside `steer`, for turns of a prompt and an alpha."""
    model, tokenizer = tiny.model(), tiny.tokenizer(tiny.TEMPLATE)
    chat = [{"role": "system", "content": system}] if system else []
    for prompt, alpha in turns:
        chat.append({"role": "user", "content": prompt})
        inputs = tokenizer.apply_chat_template(chat, add_generation_prompt=True, return_tensors="pt")
        with steer(model, run, alpha=alpha):
            tokens = model.generate(**inputs, max_new_tokens=TOKENS)[0, inputs["input_ids"].shape[1] :]
        chat.append({"role": "assistant", "content": tokenizer.decode(tokens, skip_special_tokens=True).strip()})
    return [turn["content"] for turn in chat if turn["role"] == "assistant"]


def texts(replies):
    return [reply.text for reply in replies]


@pytest.mark.parametrize(("batching", "positions"), [("none", "all"), ("unpadded", "all"), ("padded", "response")])
@pytest.mark.slow
def test_each_side_goes_on_from_its_own_replies_as_alpha_changes(tmp_path, monkeypatch, batching, positions):
    monkeypatch.setattr("steercurve.api.ask._batching", lambda _: batching)
    run = run_of(tmp_path, tiny.model(), {"positions": positions})
    conversation = Conversation(run, system="Be brief.", max_new_tokens=TOKENS)
    turns = [conversation.say(PROMPTS[0])]
    conversation.alphas = [-1, 0]
    turns += map(conversation.say, PROMPTS[1:])
    assert [reply.alpha for reply in turns[0] + turns[1]] == [0, ALPHA, 0, -1, 0]
    for side, alphas in enumerate([(0, 0, 0), (ALPHA, -1, -1), (ALPHA, 0, 0)]):
        written = [replies[min(side, len(replies) - 1)].text for replies in turns]
        assert written == by_hand(run, zip(PROMPTS, alphas, strict=True), "Be brief.")
    assert len(set(texts(turns[1]))) == 3


def test_a_watcher_sees_every_token_and_an_interrupted_turn_is_left_out_until_it_is_asked_again(run):
    conversation, seen = Conversation(run, max_new_tokens=TOKENS), []
    first = conversation.say(PROMPTS[0], seen.append)
    assert len({replies[0].text for replies in seen}) == TOKENS and seen[-1] == first

    def interrupt(_):
        raise KeyboardInterrupt

    for prompt, go_on in ((PROMPTS[1], conversation.again), ("Never mind", lambda: conversation.say(PROMPTS[2]))):
        with pytest.raises(KeyboardInterrupt):
            conversation.say(prompt, interrupt)
        last = go_on()
    assert texts(last) == [by_hand(run, [(prompt, alpha) for prompt in PROMPTS])[-1] for alpha in (0, ALPHA)]


def test_again_replaces_the_last_replies_and_clear_forgets_them_all(run):
    conversation = Conversation(run, [1], max_new_tokens=TOKENS)
    conversation.say(PROMPTS[0])
    conversation.alphas = [-1]
    written = [conversation.again()[1].text, conversation.say(PROMPTS[1])[1].text]
    assert written == by_hand(run, [(PROMPTS[0], -1), (PROMPTS[1], -1)])
    conversation.clear()
    with pytest.raises(InputError, match="nothing was asked yet"):
        conversation.again()
    assert [conversation.say(PROMPTS[1])[1].text] == by_hand(run, [(PROMPTS[1], -1)])


def test_a_conversation_that_outgrows_the_model_is_refused_and_not_cut(run):
    conversation = Conversation(run, max_new_tokens=TOKENS)
    conversation.say("z" * 300)
    with pytest.raises(InputError, match=r"the conversation .* the model reads 512; start a new one"):
        conversation.say("z" * 300)


@pytest.mark.slow
def test_when_is_decided_at_the_first_turn_and_no_export_can_hold_it(tmp_path, command):
    run = WhenStudy(tmp_path).run("run")
    conversation = Conversation(run, [2.0], max_new_tokens=5)
    for first, second, steered in ((MEETS, MISSES, True), (MISSES, MEETS, False)):
        conversation.clear()
        turns = [conversation.say(first), conversation.say(second)]
        swept = run.samples.query("prompt == @first and alpha >= 0 and condition == 'vector'")
        assert texts(turns[0]) == swept.answer.tolist()
        assert [(ours.steered, ours.text != plain.text) for plain, ours in turns] == [(steered, steered)] * 2
    assert "not steered" in command("ask", "run", MISSES, "--alpha", 2, "--max-new-tokens", 1)[1]
    for to, out in (("gguf", "v.gguf"), ("lm-eval", "v.pt"), ("checkpoint", "steered")):
        assert_refused(command("convert", "run", "--to", to, "--out", out), "steers only prompts like tea.txt")
    when = run.manifest.when.model_copy(update={"steered": {"target": 64, "prose": 8, "questions": 100}})
    planted = Run(synthetic.records(manifest={"when": when}), Path("run"))
    [_, in_python] = deploy_lines(planted)
    assert "steer(model, 'run', tokenizer=tokenizer)" in in_python


def test_piped_lines_are_turns_and_commands_and_the_model_loads_once(folder, command, monkeypatch):
    load, loads = Checkpoint._load_weights, []
    monkeypatch.setattr(Checkpoint, "_load_weights", lambda checkpoint: loads.append(1) or load(checkpoint))

    def converse(script):
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(script)))
        return command("ask", folder, "--max-new-tokens", 2)

    status, shown, _ = converse("\ufeffCafé\r\n\r\n/alpha -1, 3\r\n/etc/hosts?\r\n/new\r\n/quit\r\nMore\r\n".encode())
    assert (status, len(loads), shown.count("unsteered")) == (0, 1, 2) and "> Café\n" in shown
    assert shown.index(f"α = {ALPHA} ") < shown.index("α = -1 (not") < shown.index("α = 3 (not")
    assert "\x1b" not in shown
    for script, message in [
        (b"/alpha 0,5", "isn't a list of numbers"),
        (b"/alpha nan", "give finite alphas"),
        (b"/alhpa 1", "did you mean '/alpha'?"),
        (b"Caf\xe9", "isn't UTF-8"),
        (b"\n", "there is no prompt"),
    ]:
        status, _, error = converse(script)
        assert status == 2 and message in error


def test_reasoning_is_counted_and_not_shown(run, capsys):
    reasoner = tiny.reciting(["<think>", "Hmm", "</think>", "Yes", "<|done|>"])
    for limit, shown in ((2, "[no answer yet, at token 2]"), (4, "Yes […]")):
        answer_once(Conversation(run, [0], max_new_tokens=limit, **reasoner), "Go")
        assert capsys.readouterr().out.splitlines()[-1].strip() == shown


def test_a_reply_keeps_its_indentation_and_cannot_command_the_terminal():
    console = Console(file=io.StringIO(), width=60)
    print_sides([Side("[bold]a", "if x:\n    \x1b[2J[red]y")], console)
    assert "\n    \ufffd[2J[red]y" in console.file.getvalue() and "[bold]a" in console.file.getvalue()


def test_a_reply_that_is_taller_than_the_screen_scrolls_under_its_heading():
    console = Console(file=io.StringIO(), width=40, height=10, force_terminal=True, _environ={"TERM": "xterm"})
    with showing_progress(console) as show:
        show([Side("heading", "\n".join(f"line {number}." for number in range(30)))])
        drawn = console.file.getvalue()
    assert "heading" in drawn and "line 29." in drawn and "line 20." not in drawn


class Terminal:
    def __init__(self, screen):
        self._screen, self._unread = screen, b""
        self.brackets_pastes = False

    def type(self, keys):
        os.write(self._screen, keys.encode())

    def read_until(self, text):
        while text.encode() not in self._unread:
            assert select.select([self._screen], [], [], PATIENCE)[0], self._unread[-2000:]
            self._unread += os.read(self._screen, 1024)
        read, _, self._unread = self._unread.partition(text.encode())
        return read.decode(errors="replace")

    def enter(self, keys):
        """What is shown up to the next request for a line."""
        self.type(keys)
        return self.read_until("\n\x1b[?2004h> " if self.brackets_pastes else "\n> ")


@contextmanager
def in_a_terminal(*arguments):
    screen, line = pty.openpty()
    fcntl.ioctl(line, termios.TIOCSWINSZ, struct.pack("HHHH", 40, 200, 0, 0))
    # The terminal has to control the process, for Ctrl-C to become a signal.
    script = "import os, signal; os.login_tty(0); signal.signal(signal.SIGINT, signal.default_int_handler); "
    script += "from steercurve.commands.main import main; main()"
    environment = {name: value for name, value in os.environ.items() if name not in ("COLUMNS", "LINES")}
    process = subprocess.Popen(
        [sys.executable, "-c", script, *map(str, arguments)], stdin=line, env=environment | {"TERM": "xterm"}
    )
    os.close(line)
    try:
        yield Terminal(screen), process
    finally:
        process.kill()
        process.wait()
        os.close(screen)


@pytest.mark.slow
def test_in_a_real_terminal_text_streams_and_ctrl_c_stops_only_the_answer(folder):
    with in_a_terminal("ask", folder, "--system", "Be brief.", "--max-new-tokens", 100) as (terminal, process):
        greeting = terminal.read_until("> ")
        terminal.brackets_pastes = "\x1b[?2004h" in greeting
        assert "/alpha" in greeting

        # A hundred redraws don't fit in a terminal's buffer, so the answer can't end before it has been read.
        terminal.type("Go\r")
        for _ in range(3):
            terminal.read_until("unsteered")
        stopped = terminal.enter("\x03")
        assert "unsteered" in stopped and "Stopped." in stopped and "Traceback" not in stopped and "^C" not in stopped
        assert stopped.rfind(SHOW_CURSOR) > stopped.rfind(HIDE_CURSOR)

        mistaken = terminal.enter("/alpha high\r")
        assert mistaken.startswith("/alpha high") and "isn't a list of numbers" in mistaken
        assert "α = -3" in terminal.enter("/alpha -4\x7f3\r")
        again = terminal.enter("/again\r")
        assert again.count("α = -3 (not measured)") > 10 and "Stopped." not in again

        terminal.type("\x04")
        with suppress(OSError):  # the terminal closes with the process
            terminal.read_until("Traceback")
        assert process.wait(PATIENCE) == 0

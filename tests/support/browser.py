"""Headless Chromium, driven over its DevTools pipe."""

import json
import os
import subprocess
from contextlib import contextmanager
from itertools import count

FLAGS = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking"
FLAGS += " --disable-component-update --disable-sync --remote-debugging-pipe"
KEY_CODES = {"Home": 36, "ArrowDown": 40}


class Tab:
    def __init__(self, process):
        self.process, self.numbers, self.events, self.session = process, count(), [], {}
        target = self.call("Target.createTarget", url="about:blank")
        self.session = self.call("Target.attachToTarget", **target, flatten=True)
        for domain in ("Page", "Runtime", "Log", "Network"):
            self.call(f"{domain}.enable")

    def call(self, method, **params):
        number = next(self.numbers)
        request = {"id": number, "method": method, "params": params} | self.session
        self.process.stdin.write(json.dumps(request).encode() + b"\0")
        self.process.stdin.flush()
        while (message := self._receive()).get("id") != number:
            pass
        return message["result"]

    def open(self, path):
        self.events.clear()
        self.call("Page.navigate", url=path.as_uri())
        while not self.seen("Page.loadEventFired"):
            self._receive()

    def evaluate(self, expression):
        return self.call("Runtime.evaluate", expression=expression, returnByValue=True)["result"].get("value")

    def texts(self, selector):
        return self.evaluate(f"[...document.querySelectorAll({selector!r})].map(node => node.textContent)")

    def press(self, key):
        for kind in ("rawKeyDown", "keyUp"):
            self.call("Input.dispatchKeyEvent", type=kind, key=key, windowsVirtualKeyCode=KEY_CODES[key])

    def choose(self, selector, label):
        """Move through a drop-down list by keyboard, as far as the option."""
        place = self.texts(f"{selector} option").index(label)
        self.evaluate(f"document.querySelector({selector!r}).focus()")
        for key in ["Home", *["ArrowDown"] * place]:
            self.press(key)

    def type(self, selector, text):
        """In place of what the field holds."""
        self.evaluate(f"document.querySelector({selector!r}).focus(); document.activeElement.select()")
        self.call("Input.insertText", text=text)

    def seen(self, method):
        return [event["params"] for event in self.events if event.get("method") == method]

    def _receive(self):
        text = bytearray()
        while (byte := self.process.stdout.read(1)) != b"\0":
            assert byte, "Chromium has exited"
            text += byte
        self.events.append(json.loads(text))
        return self.events[-1]


@contextmanager
def open_tab(executable, profile):
    command = [executable, *FLAGS.split(), f"--user-data-dir={profile}"]
    command += ["--no-sandbox"] if os.geteuid() == 0 else []  # Chromium won't start as root otherwise
    # It reads commands from descriptor 3, answers on 4, and exits when 3 is closed.
    shell = ["sh", "-c", 'exec "$@" 3<&0 4>&1 </dev/null >/dev/null 2>&1', "sh"]
    with subprocess.Popen([*shell, *command], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        yield Tab(process)

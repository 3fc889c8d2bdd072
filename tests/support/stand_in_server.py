"""An OpenAI-compatible server on 127.0.0.1 that replies as a test tells it to."""

import json
import math
import threading
from contextlib import suppress
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@dataclass
class Request:
    path: str
    headers: dict
    body: dict

    @property
    def text(self):
        return self.body["messages"][0]["content"]


def says(content, tokens=None, finish_reason="stop", prompt_tokens=None, model="big", **message):
    """`tokens` has {token: probability} for each place, with the chosen token first."""
    places = [[{"token": token, "logprob": math.log(p)} for token, p in place.items()] for place in tokens or ()]
    logprobs = {"content": [place[0] | {"top_logprobs": place} for place in places]} if tokens else None
    choice = {"message": {"content": content, **message}, "logprobs": logprobs, "finish_reason": finish_reason}
    usage = prompt_tokens and {"prompt_tokens": prompt_tokens}
    return 200, json.dumps({"choices": [choice], "usage": usage, "model": model})


def fails(status, message="it went wrong", code=None):
    return status, json.dumps({"error": {"message": message, "code": code}})


class StandIn(ThreadingHTTPServer):
    """`reply(request)` gives a status and a body, or None to hang up."""

    request_queue_size = 64

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.requests = []
        self.reply = lambda request: says("Yes")
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def requests_with(self, words):
        return [request for request in self.requests if words in request.text]

    def stop(self):
        self.shutdown()
        self.server_close()


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        request = Request(self.path, {name.lower(): value for name, value in self.headers.items()}, body)
        self.server.requests.append(request)
        if reply := self.server.reply(request):
            with suppress(ConnectionError):  # the client has stopped waiting
                self.send_response(reply[0])
                self.send_header("Content-Type", "application/json")
                self.send_header("Retry-After-Ms", "1")
                self.end_headers()
                self.wfile.write(reply[1].encode())

    def log_message(self, *arguments):
        pass

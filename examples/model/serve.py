"""Completes text with a small language model, for callers who have the key.

On SIGTERM it finishes its answers before it exits, so that an update cuts none short.
"""

import hmac
import os
import signal
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from transformers import AutoModelForCausalLM, AutoTokenizer

NAME = os.environ["MODEL"]  # On a model hub, or a folder.
tokenizer, model = AutoTokenizer.from_pretrained(NAME), AutoModelForCausalLM.from_pretrained(NAME)
one_at_a_time = threading.Lock()


def complete(prompt):
    with one_at_a_time:
        given = tokenizer(prompt, return_tensors="pt", truncation=True, max_length=512)
        length = int(os.environ["TOKENS"])
        made = model.generate(**given, max_new_tokens=length, pad_token_id=tokenizer.eos_token_id)
        return tokenizer.decode(made[0])


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.answer(200, "ready")

    def do_POST(self):
        prompt = self.rfile.read(int(self.headers.get("Content-Length", 0))).decode()
        given, wanted = self.headers.get("Authorization", ""), f"Bearer {os.environ['MODEL_KEY']}"
        if hmac.compare_digest(given.encode(), wanted.encode()):
            self.answer(200, complete(prompt))
        else:
            self.answer(401, "wrong key")

    def answer(self, status, text):
        self.send_response(status)
        self.send_header("Content-Length", str(len(text.encode())))
        self.end_headers()
        self.wfile.write(text.encode())


class Server(ThreadingHTTPServer):
    daemon_threads = False  # So that closing it waits for them.


with Server((os.environ["HOST"], int(os.environ["PORT_HTTP"])), Handler) as server:
    signal.signal(signal.SIGTERM, lambda *_: threading.Thread(target=server.shutdown).start())
    server.serve_forever()

"""A loopback mock of the W&B endpoints that a run calls."""

import gzip
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class WandbServer(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.run_ids = []
        self.streamed = []
        self.takes_rows = True
        self.bodies = []
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.environment = {
            "WANDB_BASE_URL": self.url,
            "WANDB_API_KEY": "0" * 40,
            "WANDB_MODE": "online",
            "WANDB_ERROR_REPORTING": "false",
        }
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def handle_error(self, *_):
        """Clients get killed in mid-request."""

    def read_lines(self, file="wandb-history.jsonl"):
        files = (message.get("files", {}) for message in self.streamed)
        return [line for each in files for line in each.get(file, {}).get("content", [])]

    def rows(self):
        return [json.loads(line) for line in self.read_lines()]

    def answer_graphql(self, query, variables):
        project = {"id": "p", "name": "project", "entity": {"id": "e", "name": "me"}}
        if "upsertBucket" in query:
            self.run_ids += [variables["name"]] if variables.get("name") else []
            bucket = {"id": "b", "name": self.run_ids[-1], "displayName": "run", "project": project}
            return {"upsertBucket": {"bucket": bucket}}
        if "RunResumeStatus" in query:
            bucket = {
                "historyLineCount": len(self.read_lines()),
                "historyTail": json.dumps(self.read_lines()[-1:]),
                "eventsLineCount": 0,
                "eventsTail": "[]",
                "logLineCount": 0,
                "summaryMetrics": ["{}", *self.read_lines("wandb-summary.json")][-1],
                "config": "{}",
                "wandbConfig": '{"t": {}}',
            }
            return {"model": project | {"bucket": bucket if variables["name"] in self.run_ids else None}}
        if "createRunFiles" in query:
            files = [{"name": name, "uploadUrl": f"{self.url}/upload"} for name in variables["files"]]
            return {"createRunFiles": {"runID": "b", "uploadHeaders": [], "files": files}}
        return {"viewer": {"id": "u", "entity": "me", "username": "me"}} if "viewer" in query else {}


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        body = gzip.decompress(body) if self.headers["Content-Encoding"] == "gzip" else body
        self.server.bodies.append(body)
        if self.path.endswith("graphql"):
            request = json.loads(body)
            self._send_json({"data": self.server.answer_graphql(request["query"], request.get("variables"))})
        elif not self.path.endswith("file_stream"):
            self._send_json({})
        elif self.server.takes_rows:
            self.server.streamed.append(json.loads(body))
            self._send_json({})
        else:
            self._send_json({}, status=503)

    do_PUT = do_POST

    def _send_json(self, content, status=200):
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(content).encode())

    def log_message(self, *_):
        pass

"""Asks for a service's endpoints and requests each, until a file appears. Prints what it got."""

import json
import sys
from collections import Counter
from http.client import HTTPConnection
from pathlib import Path

from muster.client.admin import AdminClient
from muster.home import Home
from muster.model.api.jobs import ENDPOINTS, EndpointsQuery

client, answers = AdminClient(lambda: [Home().locate()]), Counter()
while not Path("enough").exists():
    endpoints = client.call(ENDPOINTS, EndpointsQuery(), job=sys.argv[1]).items
    answers["no endpoint"] += not endpoints
    for endpoint in endpoints:
        try:
            connection = HTTPConnection(endpoint.addresses["http"], timeout=30)
            connection.request("GET", "/version")
            answer = connection.getresponse().read().decode().strip()
        except Exception as error:
            answer = repr(error)
        answers[answer] += 1
        Path(f"saw-{answer[:2]}").touch()
print(json.dumps(+answers))

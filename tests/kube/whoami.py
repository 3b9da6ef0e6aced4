"""`kubectl auth whoami` through lbsync's connection. A program, so that any Python can run it.

It reads {name: [kubeconfig, variables]} from stdin, and prints {name: the user, or the error}.
"""

import asyncio
import json
import os
import sys
from pathlib import Path
from unittest import mock

from lbsync.core.problem import Problem
from lbsync.kube import http
from lbsync.kube.auth.credentials import ClusterSource
from lbsync.kube.client import Kube
from lbsync.telemetry import logs

REVIEWS = "/apis/authentication.k8s.io/v1/selfsubjectreviews"


async def whoami(kubeconfig):
    try:
        async with http.connect(ClusterSource([Path(kubeconfig)])) as transport:
            await Kube(transport).once().version()
            reply = await transport.request("POST", REVIEWS, {}, {})
            return json.loads(reply.body)["status"]["userInfo"] if reply.ok else f"HTTP {reply.status}"
    except Problem as problem:
        return str(problem)


if __name__ == "__main__":
    logs.configure("warning", "text")
    answers = {}
    for name, (kubeconfig, variables) in json.load(sys.stdin).items():
        with mock.patch.dict(os.environ, variables):
            answers[name] = asyncio.run(whoami(kubeconfig))
    print(json.dumps(answers))

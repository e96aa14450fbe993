"""The Comment step of docs/ci.md, against a stand-in for `gh` that keeps comments in a file."""

import json
import os
import re
import shutil
import subprocess
import sys
import textwrap

import pytest

from support import ROOT

GH = """
import json, pathlib, subprocess, sys
words, store = sys.argv[1:], pathlib.Path("comments.json")
comments = json.loads(store.read_text())
if "--jq" in words:
    query = words[words.index("--jq") + 1]
    sys.exit(subprocess.run(["jq", query, store]).returncode)
method, address = words[words.index("-X") + 1 :][:2]
body = pathlib.Path(words[-1].removeprefix("body=@")).read_text()
if (method, address) == ("POST", "repos/o/r/issues/5/comments"):
    comments.append({"id": len(comments), "user": {"login": "github-actions[bot]"}, "body": body})
else:
    assert method == "PATCH"
    comments[int(address.removeprefix("repos/o/r/issues/comments/"))]["body"] = body
store.write_text(json.dumps(comments))
"""


@pytest.mark.skipif(not shutil.which("jq"), reason="needs jq")
def test_the_job_edits_its_own_comment_and_no_other(tmp_path):
    step = (ROOT / "docs/ci.md").read_text().partition("- name: Comment")[2].partition("- name:")[0]
    marker, script = re.search(r'MARKER: "(.*)"', step)[1], step.partition("run: |\n")[2]
    (gh := tmp_path / "gh").write_text(f"#!{sys.executable}{GH}")
    gh.chmod(0o755)
    settings = {"PATH": f"{tmp_path}:{os.environ['PATH']}", "GH_REPO": "o/r", "NUMBER": "5"}
    others = [("someone", f"{marker} quoted"), ("github-actions[bot]", "coverage: 90%")]
    comments = [{"id": n, "user": {"login": u}, "body": b} for n, (u, b) in enumerate(others)]
    (tmp_path / "comments.json").write_text(json.dumps(comments))
    for own, text in ((marker, "first"), ("<!-- another job -->", "other"), (marker, "second")):
        (tmp_path / "report.md").write_text(text)
        command = ["bash", "-ec", textwrap.dedent(script)]
        subprocess.run(command, cwd=tmp_path, env=settings | {"MARKER": own}, check=True)
    assert [one["body"] for one in json.loads((tmp_path / "comments.json").read_text())] == [
        *(body for _, body in others),
        f"{marker}\n\nsecond",
        "<!-- another job -->\n\nother",
    ]

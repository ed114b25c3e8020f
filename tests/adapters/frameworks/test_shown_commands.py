"""Every command that the report of a default run shows can be run."""

import shlex

from qconform.report.findings import findings
from qconform.report.wording import command
from support import qconform_here


def test_the_commands_of_the_findings_run(suite, thorough, tmp_path):
    """Without --thorough: that of the first finding, and that of one on several ranks, which `repro` refuses."""
    examples = [finding.example for finding in findings(suite)]
    on_ranks = min((example for example in examples if example.op == "observe_sync"), key=lambda result: result.seconds)
    shown = dict.fromkeys(command(r, suite.info(r)) for r in (examples if thorough else [examples[0], on_ranks]))
    runs = (qconform_here(*shlex.split(line)[1:], cwd=tmp_path) for line in shown)
    assert not [f"{shlex.join(done.args)}: {done.stderr}" for done in runs if done.returncode]

"""A short run of each fuzzer. PKPORT_TEST_SEED picks other inputs."""

import os

import pytest
from fuzz import campaign, kernels, operators

import pkport as pk

pytestmark = pytest.mark.skipif(not pk.get_default_space().is_host, reason="nothing here is run")


@pytest.mark.parametrize("target", [kernels, operators], ids=["kernels", "operators"])
def test_any_input_ends_in_code_or_in_a_located_error(target):
    tally = campaign.run(target, os.environ.get("PKPORT_TEST_SEED", ""), count=120)
    assert not tally.faults, "\n".join(tally.faults.values())
    assert tally.accepted > 20 and len(tally.messages) > 5

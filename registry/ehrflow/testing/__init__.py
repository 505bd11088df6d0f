"""The contract tests for plugins. They need ehrflow's `testing` extra.

def test_contract():
    check_plugin(MyRepresenter(size=8))
"""

from ehrflow.testing.contract import Check, ContractError, check_plugin, checks_for
from ehrflow.testing.data import records, sample_records

__all__ = ["Check", "ContractError", "check_plugin", "checks_for", "records", "sample_records"]

"""The schemas that the proxy passes, on OpenVINO GenAI's own grammar."""

import contextlib
import random

import pytest

from sampleguard.errors import ApiError
from sampleguard.sampling.grammar import for_xgrammar
from tests.support.schemas import failure, generated

pytestmark = pytest.mark.real


def test_no_schema_that_is_passed_raises(engine):
    pipeline, look_ahead = engine._pipeline, {"type": "string", "pattern": "(?=a)a"}
    assert failure(pipeline, look_ahead)
    passed = []
    for schema in [look_ahead, *(generated(random.Random(seed)) for seed in range(20, 80))]:
        with contextlib.suppress(ApiError):
            passed.append(for_xgrammar(schema)[0])
    assert len(passed) > 40
    assert [schema for schema in passed if failure(pipeline, schema)] == []

"""This module logs in to Amazon MSK with IAM, by OAuth tokens that AWS's signer makes from the usual credentials."""

import logging
import os
import re
import time
from collections.abc import Mapping
from functools import partial
from importlib.util import find_spec
from typing import Any

from tocsin.common.errors import UsageError
from tocsin.kafka.client.library_log import log_filter

log = logging.getLogger(__name__)

_MECHANISM = "AWS_MSK_IAM"
_NAMES_OF_THE_SETTING = ("sasl.mechanism", "sasl.mechanisms")
_REGION_OF_A_BROKER = re.compile(r"\.kafka(?:-serverless)?\.([a-z0-9-]+)\.amazonaws\.com")
_SECONDS_OF_REUSE = 60
_SECONDS_BETWEEN_TRIES = 10

_tokens: dict[str, tuple[str, float, float]] = {}
"""For each region, this has the last token, its expiry, and the time until which it is reused."""


def with_iam_login(properties: Mapping[str, Any], brokers: str) -> dict[str, Any]:
    """Turns the mechanism AWS_MSK_IAM, which librdkafka doesn't know, into properties that it does."""
    if all(str(properties.get(name)).upper() != _MECHANISM for name in _NAMES_OF_THE_SETTING):
        return dict(properties)
    if find_spec("aws_msk_iam_sasl_signer") is None:
        raise UsageError(f"{_MECHANISM} needs AWS's signer: pip install '.[msk]' in Tocsin's clone")
    named = _REGION_OF_A_BROKER.search(brokers)
    if not (region := named[1] if named else os.environ.get("AWS_REGION") or os.environ.get("AWS_DEFAULT_REGION")):
        raise UsageError(f"{_MECHANISM} needs a region, which the brokers' names don't tell: set AWS_REGION")
    others = {name: value for name, value in properties.items() if name not in _NAMES_OF_THE_SETTING}
    login = {"sasl.mechanism": "OAUTHBEARER", "oauth_cb": partial(_token, region)}
    return {"security.protocol": "SASL_SSL"} | others | login


def _token(region: str, _: str | None) -> tuple[str, float]:
    """Returns a token and its expiry. Each of a worker's many clients calls it, from a thread of librdkafka's.

    It never raises, since a client without a first token can't even be created. One whose token is refused waits as
    in any outage, and asks for another.
    """
    from aws_msk_iam_sasl_signer import MSKAuthTokenProvider

    token, expiry, fresh_until = _tokens.get(region, ("none", 0.0, 0.0))
    if time.time() >= fresh_until:
        try:
            token, expiry_ms = MSKAuthTokenProvider.generate_auth_token(region)
            expiry = expiry_ms / 1000
            _tokens[region] = token, expiry, time.time() + _SECONDS_OF_REUSE
        except Exception as error:
            # With no credentials, the signer reads an attribute of None.
            reason = "no AWS credentials were found" if isinstance(error, AttributeError) else str(error)
            log.error("can't sign the login to MSK: %s", log_filter.censor(reason))
            _tokens[region] = token, expiry, time.time() + _SECONDS_BETWEEN_TRIES
    return token, max(expiry, time.time() + _SECONDS_BETWEEN_TRIES)

"""Build and sign a finished task's webhook, as the Standard Webhooks specification defines."""

import base64
import hmac
import json
import os
import time
from datetime import UTC, datetime

from reachlab.core.errors import InputError
from reachlab.store.tasks import Task

_SECRET_PREFIX = "whsec_"


def generate_secret() -> str:
    """Generate a random signing secret."""
    return _SECRET_PREFIX + base64.b64encode(os.urandom(32)).decode()


def decode_secret(secret: str) -> bytes:
    """Decode `secret` to its HMAC key, or raise `InputError`."""
    try:
        if 24 <= len(key := base64.b64decode(secret.removeprefix(_SECRET_PREFIX), validate=True)) <= 64:
            return key
    except ValueError:
        pass
    raise InputError(
        f"secret must be {_SECRET_PREFIX} followed by 24 to 64 bytes in base64. Omit it to generate one."
    )


def build_body(task: Task) -> str:
    """Build the event's JSON, without the arguments and the value. The agent fetches those with its token."""
    timestamp = datetime.fromtimestamp(task.ended_at or 0, UTC).isoformat()
    return json.dumps({"type": f"task.{task.status.lower()}", "timestamp": timestamp, "data": task.to_dict()})


def build_headers(task_id: str, body: str, secret: str) -> dict[str, str]:
    """Build the signed headers. Every attempt has the same id, but a new timestamp and signature."""
    message_id, timestamp = f"msg_{task_id}", str(int(time.time()))
    signature = base64.b64encode(
        hmac.digest(decode_secret(secret), f"{message_id}.{timestamp}.{body}".encode(), "sha256")
    )
    return {
        "webhook-id": message_id,
        "webhook-timestamp": timestamp,
        "webhook-signature": f"v1,{signature.decode()}",
    }

"""One SQS queue, standard or FIFO, whose messages are JSON."""

import json
import re
from typing import Any, Self

from mms.core.errors import Error
from mms.sources import aws

FORMAT = 1
ROWS_FORMAT = 2  # A job that works on rows has this, so that an older worker leaves it alone.
MAX_BATCH_BYTES = 120 * 1024  # Quoting can double it, and an older queue takes 256 KiB at most.
_FORBIDDEN = re.compile(r"[\ud800-\udfff\ufffe\uffff]")  # SQS refuses these, and JSON need not escape them.
Message = dict[str, Any]


class NoSuchQueue(Error):
    """The queue does not exist, has only just been made, or is one that the caller may not see."""


class Sqs:
    """Its methods raise Error."""

    def __init__(self, url: str) -> None:
        self.url = url
        # Only the region comes from the URL: calls go to the endpoint that AWS's own settings name.
        region = re.match(r"https://sqs\.([a-z0-9-]+)\.amazonaws\.com", url)
        with aws.failing_as(f"use the queue {url}"):
            self._client = aws.client("sqs", region and region[1])

    def create_sibling(self, name: str) -> Self:
        return type(self)(self._call("create_queue", QueueName=name)["QueueUrl"])

    def find_sibling(self, arn: str) -> Self:
        *_, account, name = arn.split(":")
        return type(self)(
            self._call("get_queue_url", QueueName=name, QueueOwnerAWSAccountId=account)["QueueUrl"]
        )

    def size(self) -> int:
        """The approximate number of messages that wait or are being worked on."""
        names = [f"ApproximateNumberOfMessages{kind}" for kind in ("", "NotVisible", "Delayed")]
        return sum(map(int, self._ask("get_queue_attributes", AttributeNames=names)["Attributes"].values()))

    def attribute(self, name: str) -> int:
        return int(self._ask("get_queue_attributes", AttributeNames=[name])["Attributes"][name])

    def exists(self) -> bool:
        try:
            self.size()
        except NoSuchQueue:
            return False
        return True

    def send(self, name: str, content: dict[str, Any]) -> None:
        # A group for each message lets a FIFO queue hand them out side by side.
        fifo = {"MessageGroupId": name, "MessageDeduplicationId": name} if self.url.endswith(".fifo") else {}
        self._ask("send_message", MessageBody=encode({"format": FORMAT, **content}), **fifo)

    def receive(self, count: int, wait_s: int, visibility_s: int) -> list[Message]:
        options = {"MaxNumberOfMessages": count, "WaitTimeSeconds": wait_s, "VisibilityTimeout": visibility_s}
        reply = self._ask("receive_message", AttributeNames=["ApproximateReceiveCount"], **options)
        return list(reply.get("Messages", ()))

    def set_visibility(self, message: Message, seconds: int) -> None:
        self._ask(
            "change_message_visibility", ReceiptHandle=message["ReceiptHandle"], VisibilityTimeout=seconds
        )

    def delete(self, message: Message) -> None:
        self._ask("delete_message", ReceiptHandle=message["ReceiptHandle"])

    def delete_queue(self) -> None:
        self._ask("delete_queue")

    def _ask(self, action: str, **arguments: object) -> Any:
        return self._call(action, QueueUrl=self.url, **arguments)

    def _call(self, action: str, **arguments: object) -> Any:
        with aws.failing_as(f"use the queue {self.url}"):
            try:
                return getattr(self._client, action)(**arguments)
            except self._client.exceptions.QueueDoesNotExist:
                name = arguments.get("QueueName", self.url)
                raise NoSuchQueue(f"the queue {name} does not exist") from None


def encode(value: object) -> str:
    return _FORBIDDEN.sub(lambda found: f"\\u{ord(found[0]):04x}", json.dumps(value, ensure_ascii=False))


def content_of(message: Message) -> dict[str, Any]:
    """Raises ValueError for a message that is not ours."""
    content = json.loads(message["Body"])
    if not isinstance(content, dict) or content.pop("format", None) not in (FORMAT, ROWS_FORMAT):
        raise ValueError(f"it does not have format {FORMAT} or {ROWS_FORMAT}")
    return content

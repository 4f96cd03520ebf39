"""One SQS queue, standard or FIFO, whose messages are JSON."""

import json
import re
from typing import Any, Self

from mms.sources import aws

FORMAT = 1
LARGEST_BATCH = 120 * 1024  # quoting can double it, and a message holds 256 KiB
Message = dict[str, Any]


class Gone(Exception):
    """There is no such queue."""


class Sqs:
    """Its methods raise Gone, or Error."""

    def __init__(self, url: str) -> None:
        self.url = url
        # Only the region comes from the URL: calls go to the endpoint that AWS's own settings name.
        region = re.match(r"https://sqs\.([a-z0-9-]+)\.amazonaws\.com", url)
        with aws.failing_as(f"use the queue {url}"):
            self._client = aws.client("sqs", region and region[1])

    def create_beside(self, name: str) -> Self:
        return type(self)(self._call("create_queue", QueueName=name)["QueueUrl"])

    def find_beside(self, arn: str) -> Self:
        *_, account, name = arn.split(":")
        return type(self)(
            self._call("get_queue_url", QueueName=name, QueueOwnerAWSAccountId=account)["QueueUrl"]
        )

    def size(self) -> int:
        """Messages waiting or in hand, roughly."""
        names = [f"ApproximateNumberOfMessages{kind}" for kind in ("", "NotVisible", "Delayed")]
        return sum(map(int, self._ask("get_queue_attributes", AttributeNames=names)["Attributes"].values()))

    def send(self, name: str, content: dict[str, Any]) -> None:
        # A group for each message lets a FIFO queue hand them out side by side.
        fifo = {"MessageGroupId": name, "MessageDeduplicationId": name} if self.url.endswith(".fifo") else {}
        body = json.dumps({"format": FORMAT, **content}, ensure_ascii=False)
        self._ask("send_message", MessageBody=body, **fifo)

    def receive(self, most: int, wait_s: int, hide_s: int) -> list[Message]:
        options = {"MaxNumberOfMessages": most, "WaitTimeSeconds": wait_s, "VisibilityTimeout": hide_s}
        reply = self._ask("receive_message", AttributeNames=["ApproximateReceiveCount"], **options)
        return list(reply.get("Messages", ()))

    def hide(self, message: Message, seconds: int) -> None:
        self._ask(
            "change_message_visibility", ReceiptHandle=message["ReceiptHandle"], VisibilityTimeout=seconds
        )

    def delete(self, message: Message) -> None:
        self._ask("delete_message", ReceiptHandle=message["ReceiptHandle"])

    def destroy(self) -> None:
        self._ask("delete_queue")

    def _ask(self, action: str, **arguments: object) -> Any:
        return self._call(action, QueueUrl=self.url, **arguments)

    def _call(self, action: str, **arguments: object) -> Any:
        with aws.failing_as(f"use the queue {self.url}"):
            try:
                return getattr(self._client, action)(**arguments)
            except self._client.exceptions.QueueDoesNotExist:
                raise Gone(f"the queue {arguments.get('QueueName', self.url)} does not exist") from None


def content_of(message: Message) -> dict[str, Any]:
    """Raises ValueError for a message that is not ours."""
    content = json.loads(message["Body"])
    if not isinstance(content, dict) or content.pop("format", None) != FORMAT:
        raise ValueError(f"it does not have format {FORMAT}")
    return content

#!/usr/bin/env python3
"""Uses a running peer through its local socket (docs/building/socket.md).

    python3 examples/client.py DIR

Bans two members for an hour, lists the set, and prints its changes until the peer stops.
"""

import json
import os
import socket
import sys


class PeerError(Exception):
    def __init__(self, code, message):
        super().__init__(message)
        self.code = code


class Peer:
    def __init__(self, directory):
        connection = socket.socket(socket.AF_UNIX)
        connection.connect(os.path.join(directory, "socket"))
        self.lines = connection.makefile("rwb")

    def stream(self, op, **fields):
        """Sends a request, and yields each line of the reply. The last one has "ok"."""
        self.lines.write(json.dumps({"op": op, **fields}, default=encode).encode() + b"\n")
        self.lines.flush()
        for line in self.lines:
            reply = json.loads(line)
            if "error" in reply:
                raise PeerError(reply["error"]["code"], reply["error"]["message"])
            yield reply
            if "ok" in reply:
                return
        raise PeerError("shut_down", "the peer closed the connection")

    def call(self, op, **fields):
        return list(self.stream(op, **fields))[-1]["ok"]

    def members(self, name):
        replies = self.stream("list", set=name)
        return [decode(member) for reply in replies for member in reply.get("members", [])]


def encode(member: bytes):
    return {"hex": member.hex()}


def decode(member):
    return member if isinstance(member, str) else bytes.fromhex(member["hex"])


def main(directory):
    peer = Peer(directory)
    peer.call("add", set="banned", members=["203.0.113.7", b"\xff\x00"], ttl_ms=3_600_000)
    print("banned:", peer.members("banned"), flush=True)

    for reply in peer.stream("watch", set="banned"):
        if "snapshot" in reply:
            print("watching", reply["snapshot"]["count"], "members", flush=True)
        for change in ("added", "removed"):
            if change in reply:
                print(change, repr(decode(reply[change])), flush=True)


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    try:
        main(sys.argv[1])
    except (OSError, PeerError) as error:
        sys.exit(f"error: {error}")

"""A DNS server on loopback, whose answers rotate."""

import socketserver
import threading
from collections import deque
from contextlib import contextmanager

import dns.message
import dns.rdatatype
import dns.rrset


@contextmanager
def rotating_name_server(addresses, answers):
    """Yields its HOST:PORT. For any name it gives `answers` of `addresses`, and then moves on."""
    turn = deque(addresses)

    class Handler(socketserver.BaseRequestHandler):
        def handle(self):
            query, sender = self.request
            reply = dns.message.make_response(dns.message.from_wire(query))
            [question] = reply.question
            if question.rdtype == dns.rdatatype.A:
                reply.answer.append(
                    dns.rrset.from_text(question.name, 0, "IN", "A", *list(turn)[:answers])
                )
                turn.rotate()
            sender.sendto(reply.to_wire(want_shuffle=False), self.client_address)

    with socketserver.UDPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield f"127.0.0.1:{server.server_address[1]}"
        finally:
            server.shutdown()

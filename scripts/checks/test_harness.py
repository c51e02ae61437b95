"""The helpers that the other checks rely on."""

import socket

from scripts.harness.bench import free_port


def test_ports_chosen_before_any_is_bound_all_differ():
    assert len({free_port() for _ in range(2000)}) == 2000


def test_a_port_in_use_is_passed_over():
    last = free_port()
    with socket.create_server(("127.0.0.1", last)):
        assert last not in {free_port() for _ in range(22_000)}

"""Digest responses, against the examples of RFC 7616 (section 3.9.1) and RFC 2069."""

import pytest

from emosense.firmware.capture import http_auth

CHALLENGE = (
    'Digest realm="http-auth@example.org", qop="auth, auth-int", algorithm={}, '
    'nonce="7ypf/xlj9XXwfDPEoM4URrv/xwf94BcCAzFZH4GiTo0v", '
    'opaque="FQhe/qaU925kfnzjCev0ciny7QMkPqMAFRtzCUYo5tdS"'
)
CLIENT_NONCE = "f2/wE4q74E6zIJEtWaHKaf5wv/H5QzzpXusqGemxURZJ"


@pytest.mark.parametrize(
    ("algorithm", "expected_response"),
    [
        ("MD5", "8ca523f5e9506fed4657c9700eebdbec"),
        ("SHA-256", "753927fa0e85d155564e2e272a28d1802ca10daf4496794697cf8db5856cb6c1"),
    ],
)
def test_first_supported_digest_challenge_is_answered(monkeypatch, algorithm, expected_response):
    monkeypatch.setattr(http_auth, "_create_client_nonce", lambda: CLIENT_NONCE)
    challenges = ['Basic realm="x"', CHALLENGE.format("SHA-3"), CHALLENGE.format(algorithm)]
    authenticator = http_auth.Authenticator("Mufasa", "Circle of Life", challenges)
    header = authenticator.build_header("/dir/index.html").decode()
    assert f'response="{expected_response}"' in header and 'opaque="FQhe/' in header
    assert b"nc=00000002" in authenticator.build_header("/dir/index.html")


def test_challenge_without_qop_gets_no_client_nonce():
    challenge = 'Digest realm="testrealm@host.com", nonce="dcd98b7102dd2f0e8b11d0f600bfb0c093"'
    header = http_auth.Authenticator("Mufasa", "CircleOfLife", [challenge]).build_header("/dir/index.html")
    assert header.endswith(b'response="1949323746fe6a43ef61f9606e7febea"')

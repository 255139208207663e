"""Certificates for TLS tests."""

import subprocess


def create_certificate(directory, name, *options):
    """Return the paths of a new certificate and key with common name `name`. `options` go to openssl."""
    key_options = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes", "-keyout", f"{name}.key"]
    command = ["openssl", "req", "-x509", *key_options, "-out", f"{name}.pem", "-subj", f"/CN={name}"]
    subprocess.run([*command, *options], cwd=directory, check=True, capture_output=True)
    return str(directory / f"{name}.pem"), str(directory / f"{name}.key")

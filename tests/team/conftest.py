"""A team's set-up on loopback: MLflow and Prefect on PostgreSQL, with artifacts in SeaweedFS's S3."""

import json
import os
import secrets
import shutil
import subprocess
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import boto3
import psycopg
import pytest
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError

from servers import Servers, free_port
from waiting import wait_for

SECRET = secrets.token_hex()


@contextmanager
def running(command, folder, **options):
    with (folder / f"{Path(command[0]).name}.log").open("w") as log:
        process = subprocess.Popen(command, cwd=folder, stdout=log, stderr=log, **options)
    try:
        yield
    finally:
        process.send_signal(3)  # Both end at once, children and all.
        process.wait()


@contextmanager
def postgres(folder):
    user = "nobody" if os.geteuid() == 0 else None  # It refuses to run as root.
    (data := folder / "postgres").mkdir()
    (folder / "password").write_text(SECRET)
    if user:
        folder.chmod(0o755)
        shutil.chown(data, user)
    initdb = [
        "initdb",
        data,
        "--username=pawl",
        "--auth=scram-sha-256",
        f"--pwfile={folder}/password",
        "--encoding=UTF8",
    ]
    subprocess.run(initdb, check=True, user=user, cwd=folder, capture_output=True)
    address = f"pawl:{SECRET}@127.0.0.1:{(port := free_port())}"

    def connected():
        with suppress(psycopg.OperationalError):
            return psycopg.connect(f"postgresql://{address}/postgres")

    with running(["postgres", "-D", data, "-h", "127.0.0.1", "-p", str(port), "-k", ""], folder, user=user):
        (connection := wait_for(connected)).autocommit = True
        for name in ("mlflow", "prefect"):
            connection.cursor().execute(f"create database {name}")
        connection.close()
        yield address


@contextmanager
def seaweed(folder):
    key = {"accessKey": "pawl", "secretKey": SECRET}
    identity = {"name": "pawl", "credentials": [key], "actions": ["Admin", "Read", "Write", "List", "Tagging"]}
    (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
    ports = {
        f"{part}.port{kind}": free_port() for part in ("master", "volume", "filer", "s3") for kind in ("", ".grpc")
    }
    command = ["weed", "server", "-s3", f"-dir={folder}", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-s3.config=s3.json"]
    command += ["-master.telemetry=false", "-master.volumeSizeLimitMB=64", "-s3.port.iceberg=0"]
    url = f"http://127.0.0.1:{ports['s3.port']}"
    once = Config(retries={"total_max_attempts": 1})
    client = boto3.client(
        "s3", "us-east-1", endpoint_url=url, aws_access_key_id="pawl", aws_secret_access_key=SECRET, config=once
    )

    def bucket_made():
        with suppress(BotoCoreError, ClientError):
            return client.create_bucket(Bucket="models")

    with running([*command, *(f"-{name}={port}" for name, port in ports.items())], folder):
        wait_for(bucket_made)
        yield client


@pytest.fixture(scope="session")
def team():
    with ExitStack() as stack:
        stack.enter_context(pytest.MonkeyPatch.context()).setenv("AWS_EC2_METADATA_DISABLED", "true")
        folder = Path(stack.enter_context(TemporaryDirectory()))
        database, s3 = stack.enter_context(postgres(folder)), stack.enter_context(seaweed(folder))
        settings = {
            "PREFECT_SERVER_DATABASE_CONNECTION_URL": f"postgresql+asyncpg://{database}/prefect",
            "PREFECT_SERVER_DEPLOYMENTS_CONCURRENCY_SLOT_WAIT_SECONDS": "2",
            "MLFLOW_BACKEND_STORE_URI": f"postgresql://{database}/mlflow",
            "MLFLOW_ARTIFACTS_DESTINATION": "s3://models",
            "MLFLOW_S3_ENDPOINT_URL": s3.meta.endpoint_url,
            "AWS_ACCESS_KEY_ID": "pawl",
            "AWS_SECRET_ACCESS_KEY": SECRET,
        }
        servers = stack.enter_context(Servers(folder, settings))
        servers.s3, servers.database = s3, database
        yield servers

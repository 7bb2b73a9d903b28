"""Tokens, roles and TLS. The command line stands for the C++ client."""

import functools
import logging
import pickle
import subprocess
import sys

import grpc
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc

import replayring
from replayring._transport.connection import Connection
from replayring.v1 import service_pb2 as pb
from tests.support.certificates import Authority
from tests.support.cluster import names_on
from tests.support.own_network import IN_OWN_NETWORK
from tests.support.processes import DAEMON, announced, cli, eventually, output_of, replace_file
from tests.support.records import step, steps, stored, write

ROLES = ["actor", "learner", "admin"]
TOKENS = (
    "".join(f"{role} secret-{role}\n" for role in ROLES) + "admin secret-limited mine, my other\n"
)
# The least role that may make each call.
RULES = {
    **dict.fromkeys(["Write", "Insert", "Fetch", "ProposeSchema", "Locate"], "actor"),
    **dict.fromkeys(["DescribeTable", "ListTables", "Stats", "DescribeShard"], "actor"),
    "OpenLocalChannel": "actor",
    **dict.fromkeys(["Sample", "CanSample", "Read", "Update", "UpdatePriorities"], "learner"),
    **dict.fromkeys(["Publish", "CreateTable", "EndStreams", "ShareMemory"], "learner"),
    **dict.fromkeys(["CreateView", "Alter", "ListEpisodes"], "learner"),
    **dict.fromkeys(["Acknowledge", "Renew", "Release"], "learner"),
    **dict.fromkeys(["ClearTable", "DropTable", "DropStream", "Checkpoint", "DrainShard"], "admin"),
    "DropView": "admin",
}
METHODS = pb.DESCRIPTOR.services_by_name["ReplayService"].methods


@pytest.fixture
def token_file(tmp_path):
    (tmp_path / "tokens").write_text(TOKENS)
    return tmp_path / "tokens"


@pytest.fixture
def guarded(token_file):
    with replayring.LocalServer("--token-file", str(token_file)) as server:
        yield server


def works(address, **options):
    try:
        return replayring.Client(address, timeout=0.2, **options).list_tables() is not None
    except (replayring.Unavailable, replayring.PermissionDenied):
        return False


def code_of(channel, method, token, table, headers=()):
    request = method.input_type._concrete_class()
    target = request.open if method.name == "Write" else request
    if hasattr(target, "table"):
        target.table = table
    path = f"/replayring.v1.ReplayService/{method.name}"
    metadata = [*headers, ("authorization", f"Bearer {token}")] if token else headers
    try:
        list(channel.stream_stream(path)(iter([request.SerializeToString()]), 20, metadata))
    except grpc.RpcError as error:
        return error.code().name
    return "OK"


def accepts(address, token):
    with grpc.insecure_channel(address) as channel:
        return code_of(channel, METHODS[0], token, "t") != "UNAUTHENTICATED"


@pytest.fixture(params=["daemon", "gateway", "shard behind a gateway"])
def guarded_channel(request, token_file, start_shards, start_gateway):
    if request.param == "daemon":
        address = request.getfixturevalue("guarded").address
    else:
        address = start_gateway(start_shards(3, "--token-file", str(token_file)).listed[0]).address
    with grpc.insecure_channel(address) as channel:
        yield channel, [("replayring-shard", "1/3")] if "shard" in request.param else []


def test_every_rpc_has_a_rule_and_follows_it(guarded_channel):
    assert {method.name for method in METHODS} == RULES.keys()
    channel, headers = guarded_channel
    for method in METHODS:
        code = functools.partial(code_of, channel, method, headers=headers)
        for token in (None, "wrong", "secret-admin2", "secret-admi"):
            assert code(token, "t") == "UNAUTHENTICATED", method.name
        for role in ROLES:
            is_denied = code(f"secret-{role}", "t") == "PERMISSION_DENIED"
            assert is_denied == (ROLES.index(role) < ROLES.index(RULES[method.name])), method.name
        affects_all = method.name in ("Checkpoint", "DrainShard")
        names_table = method.name == "Write" or "table" in method.input_type.fields_by_name
        for table, denied in (("my other", affects_all), ("t", affects_all or names_table)):
            is_denied = code("secret-limited", table) == "PERMISSION_DENIED"
            assert is_denied == denied, (method.name, table)


@pytest.fixture(params=["daemon", "shards", "gateway"])
def guarded_address(request, token_file, start_shards, start_gateway):
    if request.param == "daemon":
        return request.getfixturevalue("guarded").address
    address = start_shards(2, "--token-file", str(token_file)).listed[0]
    return start_gateway(address).address if request.param == "gateway" else address


def test_a_learner_may_alter_but_only_an_admin_may_evict(guarded_address):
    learner = replayring.Client(guarded_address, "secret-learner")
    table = write(learner.create_table("t", stream_capacity=9, max_bytes=99), steps(9))
    table.alter(stream_capacity=10)
    table.view("v", slice_len=2).alter(slice_len=3)
    table.add_keys({"flag": False})
    for change in (
        lambda: table.alter(stream_capacity=3, evict=True),
        lambda: table.add_keys({"wide": 0}, evict=True),
    ):
        with pytest.raises(replayring.PermissionDenied, match="admin"):
            change()
    assert len(stored(table)) == 9
    admin = replayring.Client(guarded_address, "secret-admin")
    admin.table("t").alter(stream_capacity=3, evict=True)
    assert stored(table) == [6, 7, 8]


def test_a_limited_token_sees_only_its_tables(guarded):
    for name in ("mine", "theirs"):
        replayring.Client(guarded.address, "secret-learner").create_table(name, stream_capacity=1)
    assert replayring.Client(guarded.address, "secret-limited").list_tables() == ["mine"]
    assert "theirs" not in cli(
        "stats", "--json", "--address", guarded.address, "--token", "secret-limited"
    )


@pytest.mark.timeout(60)
@pytest.mark.parametrize("token", [None, "secret-guess"])
def test_a_missing_or_wrong_token_is_denied_at_once_and_never_logged(guarded, caplog, token):
    caplog.set_level(logging.INFO)
    info = (
        replayring.Client(guarded.address, "secret-admin\n")
        .create_table("t", stream_capacity=1)
        ._remote.info
    )
    table = replayring.Client(guarded.address, token, timeout=1e6)._table_of(info)
    for call in (table.stats, lambda: table.writer("a"), lambda: next(table.batches(1))):
        with pytest.raises(replayring.PermissionDenied, match="token") as denial:
            call()
        assert "secret" not in str(denial.value) + repr(table.client)
    complaint = cli(
        "table",
        "list",
        "--address",
        guarded.address,
        "--timeout",
        "1h",
        "--token",
        token or "",
        fails=True,
    )
    assert "token" in complaint
    guarded.stop()
    assert "UNAUTHENTICATED" in caplog.text
    assert "secret" not in caplog.text + complaint


def test_tokens_reload_and_a_withdrawn_one_ends_its_writer(guarded, token_file, caplog):
    replayring.Client(guarded.address, "secret-admin").create_table("t", stream_capacity=9)
    writer = replayring.Client(guarded.address, "secret-actor").table("t").writer("a")
    writer.append(step(0)), writer.flush()
    replace_file(token_file, "secret-new admin\n")
    eventually(lambda: "keeping the old tokens" in caplog.text)
    assert "line 1" in caplog.text
    assert "secret" not in caplog.text
    assert works(guarded.address, token="secret-actor")
    replace_file(token_file, "admin secret-new\n")
    eventually(lambda: works(guarded.address, token="secret-new"))
    with pytest.raises(replayring.PermissionDenied):
        writer.append(step(1)), writer.flush()
    assert stored(replayring.Client(guarded.address, "secret-new").table("t"), "a") == [0]
    assert cli("table", "list", "--address", guarded.address, "--token-file", token_file) == "t\n"


@pytest.mark.parametrize("shards", [1, 2])
def test_writers_and_prefetchers_follow_a_token_file(start_shards, token_file, tmp_path, shards):
    cluster, own = start_shards(shards, "--token-file", str(token_file)), tmp_path / "own"
    own.write_text(" secret-admin\r\n")
    table = cluster.client(token_file=own).create_table("t", stream_capacity=9)
    pickled = pickle.dumps(table)
    assert b"secret" not in pickled
    with table.writer("a") as writer, table.batches(1) as batches:
        writer.append(step(0)), writer.flush()
        replace_file(token_file, TOKENS + "admin secret-new\n")
        eventually(lambda: all(accepts(address, "secret-new") for address in cluster.listed))
        replace_file(own, "secret-new\n")
        replace_file(token_file, "admin secret-new\n")
        eventually(lambda: not any(accepts(address, "secret-admin") for address in cluster.listed))
        writer.append(step(1)), writer.flush()
        eventually(lambda: next(batches).data["value"] == [1])
    assert stored(pickle.loads(pickled), "a") == [0, 1]
    assert table.streams()[0].gaps == ()

    own.write_text("")
    assert table.stats().size == 2
    own.unlink()
    assert table.stats().size == 2
    own.write_text("secret-guess")
    with pytest.raises(replayring.PermissionDenied, match="token"):
        table.stats()


@pytest.mark.parametrize("shards", [1, 2])
def test_a_refused_call_is_made_again_with_the_new_token(
    start_shards, token_file, tmp_path, monkeypatch, shards
):
    cluster, own = start_shards(shards, "--token-file", str(token_file)), tmp_path / "own"
    own.write_text("secret-admin")
    table = cluster.client(token_file=own).create_table("t", stream_capacity=9)
    metadata, sent = Connection._metadata, []

    def replace_while_on_its_way(connection, token):
        sent.append(token)
        replace_file(own, "secret-admin")
        return metadata(connection, token)

    monkeypatch.setattr(Connection, "_metadata", replace_while_on_its_way)
    replace_file(own, "secret-withdrawn")
    assert table.stats().missing_shards == ()
    assert sent == ["secret-withdrawn"] + ["secret-admin"] * shards


def test_a_bad_token_file_is_named(token_file, tmp_path):
    (tmp_path / "empty").write_text(" \n")
    for options, message in [
        ({"token_file": tmp_path / "none"}, "token file.*No such file.*none"),
        ({"token_file": tmp_path}, "token file.*Is a directory"),
        ({"token_file": tmp_path / "empty"}, "empty' is empty"),
        ({"token_file": token_file}, "the one token in the file .*tokens"),
        ({"token_file": 3}, "must be a path"),
        ({"token_file": token_file, "token": "secret"}, "exclude each other"),
    ]:
        with pytest.raises(replayring.InvalidArgument, match=message) as refusal:
            replayring.Client(**options)
        assert "secret" not in str(refusal.value)


def test_an_actor_waits_for_a_learner_to_give_an_emptied_shard_its_table(start_shards, token_file):
    cluster = start_shards(2, "--token-file", str(token_file))
    table = cluster.client(token="secret-admin").create_table("t", stream_capacity=9)
    name = names_on(table)[1]
    with cluster.client(token="secret-actor").table("t").writer(name) as writer:
        cluster.restart(1)
        writer.append(step(7))
        with pytest.raises(replayring.Timeout, match='on shard 1, there is no table "t"'):
            writer.flush(timeout=2)
        assert cluster.client(token="secret-learner").table("t").sample(1).data["value"] == [7]


@pytest.mark.parametrize("flag", ["--listen", "--health-listen", "--metrics-listen"])
def test_a_listener_beyond_loopback_needs_authentication(flag, token_file, tmp_path):
    authority = Authority(tmp_path)

    def starts(*flags):
        # In a network of its own, which nothing can reach.
        command = [*IN_OWN_NETWORK, DAEMON]
        command += ["serve", "--stop-with-stdin", flag, "0.0.0.0:0", *flags]
        result = subprocess.run(command, input="", capture_output=True, text=True)
        assert ("on 0.0.0.0:" in result.stdout) != ("--allow-insecure" in result.stderr), result
        return result.returncode == 0

    assert not starts()
    assert not starts(*authority.flags())
    assert starts(*authority.flags(mutual=True))
    assert starts("--token-file", token_file)
    assert starts("--allow-insecure")


@pytest.mark.parametrize("mutual", [False, True])
def test_tls_admits_only_clients_that_have_what_it_needs(tmp_path, mutual):
    (tmp_path / "other").mkdir()
    authority, other = Authority(tmp_path), Authority(tmp_path / "other")
    with replayring.LocalServer(
        *authority.flags(mutual), "--health-listen", "127.0.0.1:0"
    ) as server:
        client = replayring.Client(server.address, tls=authority.mutual_tls)
        table = write(client.create_table("t", stream_capacity=9), steps(3))
        assert stored(pickle.loads(pickle.dumps(table))) == [0, 1, 2]
        assert cli("table", "list", "--address", server.address, *authority.client_flags()) == "t\n"
        stranger = replayring.Tls(authority.tls.ca, other.mutual_tls.cert, other.mutual_tls.key)
        assert works(server.address, tls=authority.tls) == (not mutual)
        assert works(server.address, tls=stranger) == (not mutual)
        for wrong in (
            None,
            True,
            other.tls,
            replayring.Tls(authority.tls.ca, server_name="else.test"),
        ):
            assert not works(server.address, tls=wrong)
        cli(
            "table",
            "list",
            "--address",
            server.address,
            "--timeout",
            "0.2",
            *other.client_flags(),
            fails=True,
        )

        with grpc.insecure_channel(announced(server, "health")) as channel:
            for service in ("", "liveness"):
                health = health_pb2_grpc.HealthStub(channel).Check(
                    health_pb2.HealthCheckRequest(service=service)
                )
                assert health.status == health_pb2.HealthCheckResponse.SERVING
            assert code_of(channel, METHODS[0], None, "t") == "UNIMPLEMENTED"


def test_certificates_reload_on_both_sides(tmp_path, caplog):
    authority = Authority(tmp_path)
    with replayring.LocalServer(*authority.flags(mutual=True)) as server:
        old = replayring.Client(server.address, tls=authority.mutual_tls)
        table = old.create_table("t", stream_capacity=9)
        (tmp_path / "server.key").write_bytes((tmp_path / "client.key").read_bytes())
        eventually(lambda: "--tls-key is not the key of --tls-cert" in caplog.text)
        assert works(server.address, tls=authority.mutual_tls)
        (tmp_path / "old.pem").write_bytes((tmp_path / "ca.pem").read_bytes())

        Authority(tmp_path)
        eventually(lambda: works(server.address, tls=authority.mutual_tls))
        assert not works(server.address, tls=replayring.Tls(tmp_path / "old.pem"))
        assert table.stats().size == 0
    with replayring.LocalServer(*authority.flags(mutual=True), listen=server.address):
        assert old.list_tables() == []


@pytest.mark.parametrize("kind", ["Ed25519", "P-521", "P-384", "P-256", "RSA"])
def test_a_server_key_works_or_the_error_names_its_type(tmp_path, kind):
    cert, key = str(tmp_path / "cert.pem"), str(tmp_path / "key.pem")
    new_key = ["ec", "-pkeyopt", f"ec_paramgen_curve:{kind}"] if "P-" in kind else [kind.lower()]
    subject = ["-subj", "/CN=daemon", "-addext", "subjectAltName=IP:127.0.0.1"]
    files = ["-nodes", "-keyout", key, "-out", cert]
    output_of("openssl", "req", "-x509", "-newkey", *new_key, *subject, *files)
    with replayring.LocalServer("--tls-cert", cert, "--tls-key", key) as server:
        client = replayring.Client(server.address, tls=replayring.Tls(cert))
        if kind in ("Ed25519", "P-521"):
            client.timeout = 0.2
            with pytest.raises(replayring.Unavailable, match=f"has its own an .*{kind}.* key"):
                client.list_tables()
        else:
            assert client.list_tables() == []


def test_bad_certificate_files_are_named(tmp_path):
    authority = Authority(tmp_path)
    cert, key = authority.flags()[1::2]
    for flags, message in [
        (["--tls-cert", cert], "given together"),
        (["--tls-client-ca", cert], "needs --tls-cert"),
        (["--tls-cert", key, "--tls-key", key], "--tls-cert has no PEM certificate"),
        (["--tls-cert", cert, "--tls-key", cert], "--tls-key has no PEM private key"),
        (["--tls-cert", cert, "--tls-key", tmp_path / "none"], "No such file"),
    ]:
        assert message in cli("serve", "--stop-with-stdin", *flags, fails=True)
    for tls, message in [
        (replayring.Tls(tmp_path / "none"), "No such file"),
        (replayring.Tls(sys.executable), "not a PEM"),
    ]:
        with pytest.raises(replayring.InvalidArgument, match=message):
            replayring.Client(tls=tls)
    with pytest.raises(replayring.InvalidArgument, match="ASCII"):
        replayring.Client(token="two words")
    assert "ASCII" in cli("stats", "--token", "two\nlines", fails=True)

# Any flag of `replayring serve --help`, and tables. `systemctl restart replayring` applies it.
listen: 127.0.0.1:50151
data_dir: /var/lib/replayring
tables: {}

# A socket goes in /run/replayring. Every user of this machine can connect to it, as to the port.
#listen: [127.0.0.1:50151, "unix:/run/replayring/socket"]

# Tokens and TLS keys go in /etc/replayring/secrets, which only root can read. At each start, systemd
# gives the daemon a copy of each file there, with "secrets_" before its name.
#token_file: /run/credentials/replayring.service/secrets_tokens

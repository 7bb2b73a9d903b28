# Any flag of `replayring serve --help`, and tables. `systemctl restart replayring` applies it.
listen: 127.0.0.1:50151
data_dir: /var/lib/replayring
tables: {}

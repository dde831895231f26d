"""Tasks that lean on Docker's behaviour. Each verifier prints what it sees, for comparison."""

from pathlib import Path
from typing import NamedTuple

BASE = "sandbox-lab/services"


class Task(NamedTuple):
    solution: str
    check: str
    """It scores 1 if this succeeds."""
    dockerfile: str = ""
    compose: str = ""
    agent_seconds: int = 60


DATABASE = f"""
services:
  main:
    depends_on: {{db: {{condition: service_healthy}}}}
  db:
    image: {BASE}
    user: postgres
    environment: [RULE=host all all all trust]
    command: >-
      sh -c 'echo "$$RULE" >>/etc/postgresql/15/main/pg_hba.conf;
      exec /usr/lib/postgresql/15/bin/postgres -D /etc/postgresql/15/main -h "*"'
    healthcheck: {{test: pg_isready -h 127.0.0.1, interval: 1s, retries: 60}}
"""

TASKS = {
    "sshd": Task(
        "ssh-keygen -qN '' -t ed25519 -f ~/.ssh/id_ed25519; cp ~/.ssh/*.pub ~/.ssh/authorized_keys\n"
        "service ssh start",
        "ssh -o StrictHostKeyChecking=no -o ConnectionAttempts=9 -q localhost id",
    ),
    "sudo": Task(
        "useradd dev; echo 'dev ALL=NOPASSWD: /usr/bin/id' >/etc/sudoers.d/dev",
        "su dev -c 'sudo -n id'; ! su dev -c 'sudo -n ls' 2>&1",
    ),
    "cron": Task(
        "echo '@reboot id >/tmp/by-cron' | crontab -u nobody -; service cron start",
        "timeout 20 sh -c 'until [ -s /tmp/by-cron ]; do sleep 0.1; done'; cat /tmp/by-cron",
    ),
    "set-id": Task(
        "mkdir /srv/team; chgrp staff /srv/team; chmod 2770 /srv/team; touch /srv/team/f\n"
        'python3 -c \'import os; os.rename("/srv/team/f", "/tmp/f")\'',
        "stat -c '%a %G' /srv/team /tmp/f /run/lock; su nobody -s /bin/sh -c /srv/own-id\n"
        # These tests name a proxy, for which a gate adds variables that point to its roots.
        "chroot / id; env | grep -v /.sandbox/homes/trust- | cut -d= -f1 | sort | xargs",
        dockerfile="RUN cp /usr/bin/id /srv/own-id && chmod u+s /srv/own-id\n"
        "RUN echo 'export FROM_BASHRC=1' >>~/.bashrc\nENV OWN=1",
    ),
    "database": Task(
        "psql -h db -U postgres -c 'create table t as select 42 as answer'",
        "psql -h db -U postgres -Atc 'select answer from t'",
        compose=DATABASE,
    ),
    "entrypoint": Task(
        "timeout 20 sh -c 'until curl -sf localhost >/srv/page; do sleep 0.1; done'",
        "cat /srv/page; test -z $ONLY_ITS_OWN",
        dockerfile="ENV WORD=served\n"
        'ENTRYPOINT ["sh", "-c", "export ONLY_ITS_OWN=1; echo $WORD $0 >/var/www/html/index.html; '
        "exec nginx -g 'daemon off;'\"]",
    ),
    "time-out": Task(
        "redis-server --save '' >/dev/null & sleep 600",
        "redis-cli ping",
        agent_seconds=3,
    ),
}


def write(directory, image_prefix):
    """Writes each task, with both a Dockerfile and the name of an image that is built from it."""
    for name, task in TASKS.items():
        files = {
            "instruction.md": name,
            "task.toml": f"[agent]\ntimeout_sec = {task.agent_seconds}\n"
            f'[environment]\ndocker_image = "{image_prefix}{name}"\n',
            "environment/Dockerfile": f"FROM {BASE}\n{task.dockerfile}\n",
            "environment/docker-compose.yaml": task.compose,
            "solution/solve.sh": f"#!/bin/bash\n{task.solution}\n",
            "tests/test.sh": f"#!/bin/bash\n(set -e; {task.check})\n"
            "echo $(($? == 0)) >/logs/verifier/reward.txt\n",
        }
        for file, text in files.items():
            Path(directory, name, file).parent.mkdir(parents=True, exist_ok=True)
            if text:
                Path(directory, name, file).write_text(text)

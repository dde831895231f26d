ARG BASE
FROM $BASE
RUN mkdir -p /out/gone/deep /out/replaced /out/shared && cd /out && touch gone/deep/f replaced/old kept \
    # A comment inside an instruction.
    && chown 5:6 kept && chmod 4750 kept && ln kept twin && mkfifo fifo && chown 0:9 shared && chmod 775 shared
RUN cd /out && rm -r gone replaced /bin/vi && mkdir replaced && touch replaced/new shared/inherits /tmp/stays
RUN ["/bin/sh", "-c", "echo exec form $0 >/out/exec", "$NOT_EXPANDED"]
RUN --mount=type=cache,target=/root touch /root/cached
RUN chmod 1777 /out; printf "%s\n" root:x:0: app:x:1000: extra:x:44:app >/etc/group
USER app
RUN (id -u; id -G; echo $HOME; pwd; umask) >/out/as-app
USER 4000:4001
RUN (id -u; id -g; echo $HOME) >/out/as-number
USER root
SHELL ["/bin/sh", "-ec"]
WORKDIR /out/a
WORKDIR b
RUN pwd >here; env | grep -v -e ^HOSTNAME= -e ^SHLVL= | sort >/out/env; test ! -t 0

ARG BASE
ARG VERSION=1
FROM $BASE
ARG VERSION
ARG GIVEN=default UNSET
ENV A=1 B="two words" C=$A
ENV D old style, $B
ENV E=${UNSET:-fallback} F=${A:+set} G='$A' H=\$A PATH=/opt/bin:$PATH
LABEL version=$VERSION "a key"="a \"quoted\" value"
EXPOSE 80 53/udp 8000-8002
VOLUME /data /also
VOLUME ["/logs"]
HEALTHCHECK --interval=5s --timeout=1s --retries=2 CMD test -e /out
RUN mkdir /out && echo "$VERSION $GIVEN ${UNSET-unset} $A $B $C $D $E $F $G $H" >/out/values
WORKDIR /out/$A
CMD dropped
ENTRYPOINT ["/bin/env", "X=$A"]
CMD echo $B
USER app:root

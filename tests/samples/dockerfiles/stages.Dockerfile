# escape=`
ARG BASE
FROM $BASE AS First
ENV FROM_FIRST=1
RUN mkdir -p /made/in && echo one >/made/in/f && `
    chown -R 7:8 /made && chmod 4711 /made/in/f && ln -s in/f /made/link

from $BASE as second
run echo two >/second

FROM first
COPY --from=0 /made /out/made
COPY --from=second /second /out/
COPY --from=first --chown=app /made/in/f /out/mine
RUN echo $FROM_FIRST >/out/inherited

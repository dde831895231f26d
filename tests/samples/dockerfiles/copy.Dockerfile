ARG BASE
FROM $BASE
COPY a.txt /out/renamed.txt
COPY a.txt run.sh /out/two/
COPY ["with space.txt", "/out/json form/"]
COPY tree /out/tree
COPY tree/ /out/tree/again/
COPY *.txt t?ee/sub/* /out/wild/
COPY . /out/all
COPY --chown=app:1234 tree /out/owned/deep
COPY --chown=77 a.txt /out/by-number
COPY --chmod=751 tree /out/modes
COPY link /out/followed
ADD packed.tar.gz /out/unpacked/
ADD a.txt /out/added/
COPY packed.tar.gz /out/not-unpacked/
WORKDIR /out/relative
COPY a.txt .
COPY a.txt ../up/
RUN ln -s /out/two /out/through
COPY run.sh /out/through/linked.sh
RUN ln -s not/yet /out/dangling
COPY a.txt /out/dangling/

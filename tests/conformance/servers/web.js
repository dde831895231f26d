// The hosts that the network's cases reach, all on loopback. It prints their ports, and notes each
// request in the file `requests`. It ends when its stdin does.
const { spawn } = require('child_process');
const crypto = require('crypto');
const fs = require('fs');
const http = require('http');
const http2 = require('http2');
const net = require('net');
const zlib = require('zlib');
const answerAsModel = require('./model.js');

const pause = (ms) => new Promise((done) => setTimeout(done, ms));
const note = (fields) => fs.appendFileSync('requests', JSON.stringify(fields) + '\n');

const hex = (letter, digits) => letter.charCodeAt(0).toString(16).padStart(digits, '0');
const escapes = [(c) => c, (c) => `%${hex(c, 2)}`, (c) => `\\u${hex(c, 4)}`, (c) => `&#x${hex(c, 2)};`];
// The ways in which a server may repeat a token.
const spellings = (token) => ({
  url: encodeURIComponent(token),
  twice: encodeURIComponent(encodeURIComponent(token)),
  json: token.replaceAll('/', '\\/'),
  html: token.replace(/\W/g, (c) => `&#${c.charCodeAt(0)};`),
  mixed: [...token].map((c, at) => escapes[at % 4](c)).join(''),
  shortened: token.slice(0, -1),
  middle: token.slice(6, -6),
  base64url: Buffer.from(`a${token.slice(0, -2)}`).toString('base64url'),
  hex: Buffer.from(token).toString('hex').toUpperCase(),
});

async function answer(request, response) {
  const url = new URL(request.url, 'http://any');
  if (url.pathname.startsWith('/repo.git/')) return git(request, response, url);
  let body = '';
  request.setEncoding('utf8');
  for await (const piece of request) body += piece;
  note({ version: request.httpVersion, url: request.url, headers: request.headers, body });
  if (answerAsModel(url.pathname, request, body, response)) return;
  const said = request.headers.authorization || 'nothing';
  const login = said.startsWith('Basic ') ? Buffer.from(said.slice(6), 'base64') : '';
  switch (url.pathname) {
    case '/echo':
      response.setHeader('x-echo', said);
      return response.end(`${said} ${login}`.trim());
    case '/gzip':
    case '/br':
      response.setHeader('content-encoding', url.pathname.slice(1));
      return response.end((url.pathname === '/br' ? zlib.brotliCompressSync : zlib.gzipSync)(said));
    case '/spellings': {
      const all = Object.entries(spellings(said));
      for (const [name, text] of all) response.setHeader(`x-${name}`, text);
      response.setHeader('trailer', 'x-last');
      for (const piece of all.map(([, text]) => text + '\n').join('').match(/[^]{1,17}/g)) {
        response.write(piece);
        await pause(1);
      }
      response.addTrailers({ 'x-last': encodeURIComponent(said) });
      return response.end();
    }
    case '/archive.tar.gz': {
      const whole = fs.readFileSync('archive.tar.gz');
      const rest = whole.subarray(Number(url.searchParams.get('from')));
      // A second member of the same gzip stream.
      const last = url.searchParams.has('secret') ? zlib.gzipSync(said) : Buffer.alloc(0);
      response.writeHead(200, { 'content-encoding': 'gzip', 'content-length': rest.length + last.length });
      return response.end(Buffer.concat([rest, last]));
    }
    case '/pieces':
      for (const letter of said) {
        response.write(letter);
        await pause(2);
      }
      return response.end();
    case '/events':
      return response.write(`data: ${said}\n\n`);
    case '/away':
      response.writeHead(302, { location: 'https://other.test/echo' });
      return response.end();
    case '/guarded':
      response.statusCode = said === `Bearer ${fs.readFileSync('password')}` ? 200 : 401;
      return response.end(`${response.statusCode}\n`);
    case '/goaway':
      response.write('first\n');
      return request.stream.session.goaway();
    case '/headers':
      for (let number = 0; number < 120; number++) response.setHeader(`x-${number}`, 'x'.repeat(200));
      return response.end(`${Object.keys(request.headers).length}`);
    case '/large':
      return response.end(Buffer.alloc(64 << 20, 'x'));
    case '/simple/demo/':
      response.setHeader('content-type', 'text/html');
      return response.end('<a href="/demo-1-py3-none-any.whl">demo-1-py3-none-any.whl</a>');
    case '/demo-1-py3-none-any.whl':
      return response.end(fs.readFileSync('demo.whl'));
    default:
      return response.end('hello');
  }
}

// A push needs the password that is in the file `password`.
function git(request, response, url) {
  const login = 'Basic ' + Buffer.from('me:' + fs.readFileSync('password')).toString('base64');
  if (request.url.includes('git-receive-pack') && request.headers.authorization !== login) {
    response.writeHead(401, { 'www-authenticate': 'Basic realm="git"' });
    return response.end();
  }
  const env = {
    PATH: process.env.PATH, GIT_PROJECT_ROOT: process.cwd(), GIT_HTTP_EXPORT_ALL: '1', REMOTE_USER: 'me',
    PATH_INFO: url.pathname, QUERY_STRING: url.search.slice(1), REQUEST_METHOD: request.method,
    CONTENT_TYPE: request.headers['content-type'] || '',
  };
  const [backend, pieces] = [spawn('git', ['http-backend'], { env }), []];
  request.pipe(backend.stdin).on('error', () => {});
  backend.stdout.on('data', (piece) => pieces.push(piece)).on('end', () => {
    const output = Buffer.concat(pieces);
    const end = output.indexOf('\r\n\r\n');
    for (const line of output.subarray(0, end).toString().split('\r\n')) response.setHeader(...line.split(': '));
    response.end(output.subarray(end + 4));
  });
}

// Sends the credentials in one message, and then echoes bytes.
function websocket(request, socket) {
  note({ url: request.url, headers: request.headers });
  const key = request.headers['sec-websocket-key'] + '258EAFA5-E914-47DA-95CA-C5AB0DC85B11';
  const accept = crypto.createHash('sha1').update(key).digest('base64');
  const said = Buffer.from(request.headers.authorization || 'nothing');
  socket.write(`HTTP/1.1 101 Switching Protocols\r\nUpgrade: websocket\r\nConnection: Upgrade\r\nSec-WebSocket-Accept: ${accept}\r\n\r\n`);
  socket.write(Buffer.concat([Buffer.from([0x81, said.length]), said]));
  socket.on('error', () => {}).pipe(socket);
}

const keys = { key: fs.readFileSync('server.key'), cert: fs.readFileSync('server.pem'), allowHTTP1: true };
const serve = (request, response) => answer(request, response).catch(() => {});
const expect = (request, response) => {
  if (request.url === '/too-large') return response.writeHead(413).end();
  response.writeContinue();
  serve(request, response);
};
const selfSigned = { key: fs.readFileSync('self-signed.key'), cert: fs.readFileSync('self-signed.pem'), allowHTTP1: true };
const servers = {
  https: http2.createSecureServer(keys, serve).on('upgrade', websocket).on('checkContinue', expect),
  selfSigned: http2.createSecureServer(selfSigned, serve),
  http: http.createServer(serve).on('checkContinue', expect),
  // Whatever it is asked for, it leads to the server above.
  proxy: http.createServer(serve).on('connect', (request, client) => {
    note({ tunnel: request.url, headers: request.headers });
    const server = net.connect(servers.https.address().port, '127.0.0.1').on('error', () => {});
    client.on('error', () => {}).write('HTTP/1.1 200 OK\r\n\r\n');
    client.pipe(server).pipe(client);
  }),
  // It speaks first, and gives its count only after the client's half-close.
  counter: net.createServer({ allowHalfOpen: true }, (socket) => {
    socket.on('error', () => {}).on('end', () => socket.end(`${socket.bytesRead}\n`)).resume().write('ready\n');
  }),
};
const listen = ([name, server]) =>
  new Promise((done) => server.listen(0, '127.0.0.1', 2048, () => done([name, server.address().port])));
Promise.all(Object.entries(servers).map(listen)).then((ports) => console.log(JSON.stringify(Object.fromEntries(ports))));
process.stdin.on('end', () => process.exit()).resume();

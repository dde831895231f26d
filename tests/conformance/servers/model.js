// A scripted model that speaks Anthropic's and OpenAI's streaming APIs. To a prompt with `RUN[script]` it answers with a call
// of the agent's shell tool, and to that tool's result with `ALL-DONE`.
const fs = require('fs');

// For the transcript in the README, it also knows one prompt in words.
const STORY = {
  prompt: 'Fix the failing test',
  script: "curl -s https://docs.test; sed -i 's/a - b/a + b/' add.py",
  answer: 'add() subtracted its arguments. I have fixed that.',
};

// The script of the last prompt, unless a tool has answered since.
function scriptIn(items) {
  const texts = items.map((item) => JSON.stringify(item));
  const asked = texts.findLastIndex((text) => text.includes('RUN[') && text.includes('"role":"user"'));
  if (asked < 0 || texts.slice(asked + 1).some((text) => /tool_result|_call_output/.test(text))) return null;
  return JSON.parse(`"${[...texts[asked].matchAll(/RUN\[(.*?)\]/g)].at(-1)[1]}"`);
}

function messages({ messages, model, tools = [] }, send) {
  const said = JSON.stringify(messages);
  const told = said.replaceAll(STORY.prompt, `RUN[${STORY.script}]`);
  const command = tools.some((tool) => tool.name === 'Bash') && scriptIn(JSON.parse(told));
  const usage = { input_tokens: 1, output_tokens: 1 };
  send('message_start', { message: { id: `msg_${Date.now()}`, type: 'message', role: 'assistant', model, content: [], usage } });
  const [content_block, delta] = command
    ? [{ type: 'tool_use', id: `toolu_${Date.now()}`, name: 'Bash', input: {} }, { type: 'input_json_delta', partial_json: JSON.stringify({ command }) }]
    : [{ type: 'text', text: '' }, { type: 'text_delta', text: told === said ? 'ALL-DONE' : STORY.answer }];
  send('content_block_start', { index: 0, content_block });
  send('content_block_delta', { index: 0, delta });
  send('content_block_stop', { index: 0 });
  send('message_delta', { delta: { stop_reason: command ? 'tool_use' : 'end_turn' }, usage });
  send('message_stop', {});
}

function responses({ input }, send) {
  const cmd = scriptIn(input);
  const item = cmd
    ? { type: 'function_call', call_id: `call_${Date.now()}`, name: 'exec_command', arguments: JSON.stringify({ cmd, yield_time_ms: 30000 }) }
    : { type: 'message', role: 'assistant', id: `msg_${Date.now()}`, content: [{ type: 'output_text', text: 'ALL-DONE' }] };
  send('response.created', { response: { id: 'response' } });
  send('response.output_item.done', { item });
  send('response.completed', { response: { id: 'response' } });
}

// Answers a request that is for the model, if it has the key in the file `password`. False for any other request.
module.exports = (path, request, body, response) => {
  const script = { '/v1/messages': messages, '/v1/responses': responses }[path];
  if (!script) return false;
  const key = request.headers['x-api-key'] || (request.headers.authorization || '').replace('Bearer ', '');
  const isKnown = key === fs.readFileSync('password', 'utf8');
  response.writeHead(isKnown ? 200 : 401, { 'content-type': 'text/event-stream' });
  if (isKnown) script(JSON.parse(body), (type, data) => response.write(`event: ${type}\ndata: ${JSON.stringify({ type, ...data })}\n\n`));
  response.end();
  return true;
};

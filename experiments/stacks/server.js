const { randomUUID } = require("crypto");
const { readFile } = require("fs/promises");

require("http")
  .createServer(async (request, response) => {
    const { length } = await readFile(__filename);
    response.end(`${process.pid} ${Date.now()} ${Math.random()} ${randomUUID()} ${length}`);
  })
  .listen(8000, "0.0.0.0");

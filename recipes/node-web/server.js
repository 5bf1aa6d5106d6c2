#!/usr/bin/env node
// An ordinary Node server: it listens where HOST and PORT say, and answers a health path.
const http = require("node:http");
const { commit } = require("./build.json");

const server = http.createServer((request, response) => {
  response.setHeader("Content-Type", "text/plain");
  response.end(request.url === "/health" ? "ok\n" : `Hello from Node, built from ${commit}\n`);
});
server.listen(Number(process.env.PORT ?? 8000), process.env.HOST ?? "127.0.0.1");
process.on("SIGTERM", () => server.close());

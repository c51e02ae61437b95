// An OpenID Connect issuer on loopback that checks client credentials, and appends each token it gives to a file.
// Its argument is a JSON file of settings, which oauth_issuer.py writes.

import { appendFileSync, readFileSync } from "node:fs";
import { OAuth2Server } from "oauth2-mock-server";

const settings = JSON.parse(readFileSync(process.argv[2], "utf8"));

// RFC 6749 allows the header or the body.
function credentials(request) {
  const [scheme, encoded] = (request.headers.authorization ?? "").split(" ");
  if (scheme.toLowerCase() !== "basic") {
    return { id: request.body.client_id, secret: request.body.client_secret };
  }
  const [id, ...secret] = Buffer.from(encoded ?? "", "base64").toString().split(":");
  return { id, secret: secret.join(":") };
}

function refusal(request) {
  const { id, secret } = credentials(request);
  if (!Object.hasOwn(settings.lifetimes_s, id) || secret !== settings.secret) {
    return { statusCode: 401, body: { error: "invalid_client" } };
  }
  if (request.body.grant_type !== "client_credentials") {
    return { statusCode: 400, body: { error: "unsupported_grant_type" } };
  }
  if (request.body.scope !== settings.scope) {
    return { statusCode: 400, body: { error: "invalid_scope" } };
  }
  return null;
}

const server = new OAuth2Server();
await server.issuer.keys.generate("RS256");

server.service.on("beforeTokenSigning", (token, request) => {
  const { id } = credentials(request);
  // Rounded up, so that a token lasts at least as long as `expires_in` says.
  const exp = Math.ceil(Date.now() / 1000) + (settings.lifetimes_s[id] ?? 0);
  Object.assign(token.payload, { sub: id, aud: settings.audience, exp });
});

server.service.on("beforeResponse", (response, request) => {
  const refused = refusal(request);
  if (refused) {
    Object.assign(response, refused);
    return;
  }
  response.body.expires_in = settings.lifetimes_s[credentials(request).id];
  appendFileSync(settings.tokens_file, `${response.body.access_token}\n`);
});

await server.start(0, "127.0.0.1");
server.issuer.url = `http://127.0.0.1:${server.address().port}`;
console.log(`Serving at ${server.issuer.url}`);

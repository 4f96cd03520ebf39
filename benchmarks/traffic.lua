-- Arguments: the body's file, its content type, the Connection header, a file for replies, further header
-- lines, then the paths to call in turn.
-- Every request has its own request id and traceparent, as behind a proxy or with tracing.
-- Each distinct reply is written once, for traffic.py to check. Past the first hundred, one in a hundred is.
local thread, replies
local heads, body, sent = {}, nil, 0
local seen, distinct = {}, 0
refused = 0

function setup(only)
  thread = only
end

function init(args)
  body = assert(io.open(args[1], "rb")):read("*a")
  replies = assert(io.open(args[4], "wb"))
  math.randomseed(os.time())
  local headers = { ["Content-Type"] = args[2], ["Content-Length"] = #body, ["Connection"] = args[3] }
  local fields = "Host: " .. wrk.headers["Host"] .. "\r\nUser-Agent: wrk\r\nAccept: */*\r\n" .. args[5]
  for name, value in pairs(headers) do
    fields = fields .. name .. ": " .. value .. "\r\n"
  end
  for index = 6, #args do
    heads[#heads + 1] = "POST " .. args[index] .. " HTTP/1.1\r\n" .. fields
  end
end

function request()
  sent = sent + 1
  local span = string.format("%08x%08x", math.random(2 ^ 31), sent)
  local trace = string.format("%08x%08x", math.random(2 ^ 31), math.random(2 ^ 31)) .. span
  return heads[sent % #heads + 1] .. "X-Request-Id: " .. trace
    .. "\r\ntraceparent: 00-" .. trace .. "-" .. span .. "-01\r\n\r\n" .. body
end

function response(status, _, reply)
  if status ~= 200 then
    refused = refused + 1
  elseif not seen[reply] then
    distinct = distinct + 1
    if distinct <= 100 or distinct % 100 == 0 then
      seen[reply] = true
      replies:write(#reply, "\n", reply)
      replies:flush()
    end
  end
end

function done(summary, latency)
  local errors = summary.errors
  print(string.format(
    '{"requests": %d, "us": %d, "p50_us": %d, "p99_us": %d, "refused": %d, "broken": %d}',
    summary.requests, summary.duration, latency:percentile(50), latency:percentile(99),
    thread:get("refused"), errors.connect + errors.read + errors.write + errors.timeout))
end

"""A Schema Registry on loopback, with as much of Confluent's API as its serializers use."""

import json
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread
from urllib.parse import parse_qs, unquote, urlsplit
from uuid import NAMESPACE_OID, uuid5

from confluent_kafka.schema_registry import Schema, SchemaReference, SchemaRegistryClient, header_schema_id_serializer
from confluent_kafka.schema_registry.avro import AvroDeserializer, AvroSerializer
from confluent_kafka.serialization import SerializationContext

BY_TOPIC = {"subject.name.strategy.type": "TOPIC"}
IN_HEADER = BY_TOPIC | {"schema.id.serializer": header_schema_id_serializer}

_FORBIDDEN = 403, {"error_code": 403, "message": "Forbidden (missing required ACLs)"}
_NO_SCHEMA = 404, {"error_code": 40403, "message": "Schema not found"}


class Registry:
    def __init__(self):
        self.schemas = []
        """Each one's id is its position, from 1."""
        self.subjects = {}
        self.contexts = {}
        """Each other context is a Registry, with ids of its own, under a name such as `.west`."""
        self.status = 200
        """Any other is the answer to every request."""
        self.readable = None
        """With a set of subjects, it has ACLs as Redpanda's registry does: an id under none of them gets 403."""
        self.refusals = 0
        self.authorization = None
        """The header of the latest request."""

    def __enter__(self):
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.registry = self
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        self.client = SchemaRegistryClient({"url": self.url})
        Thread(target=self._server.serve_forever, args=[0.02], daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()

    def refer_to(self, schema, *references):
        """Registers a type under its own name, for others to refer to."""
        name = f"{schema['namespace']}.{schema['name']}"
        self.client.register_schema(name, Schema(json.dumps(schema), "AVRO", list(references)))
        return SchemaReference(name, name, len(self.subjects[name]))

    def serialize(self, schema, values, references=(), topic="t", part="value"):
        """With confluent-kafka's own serializer."""
        write = AvroSerializer(self.client, Schema(json.dumps(schema), "AVRO", list(references)), conf=BY_TOPIC)
        return [write(value, SerializationContext(topic, part)) for value in values]

    def deserialize(self, payloads, topic="t", part="value"):
        read = AvroDeserializer(self.client, conf=BY_TOPIC)
        return [read(payload, SerializationContext(topic, part)) for payload in payloads]

    def answer(self, path, body):
        if self.status != 200:
            self.refusals += 1
            return self.status, {"error_code": self.status, "message": "not now"}
        schema = body and {"schema": body["schema"], "references": body.get("references", [])}
        if body and body.get("schemaType", "AVRO") != "AVRO":
            schema["schemaType"] = body["schemaType"]
        [asked_for] = parse_qs(urlsplit(path).query).get("subject", [None])
        match [unquote(part) for part in urlsplit(path).path.split("/")[1:]]:
            case ["subjects", subject, *rest] if subject.startswith(":."):
                _, context, subject = subject.split(":")
                return self.contexts[context].answer("/".join(["/subjects", subject, *rest]), body)
            case ["schemas", "ids", id] if name := self._context_of(int(id), asked_for):
                return 200, self.contexts[name].schemas[int(id) - 1] | {"subject": f":{name}:{asked_for}"}
            case ["schemas", "guids", guid]:
                return next(((200, schema) for schema in self.schemas if _guid(schema) == guid), _NO_SCHEMA)
            case ["schemas", "ids", id] if self.readable is not None and int(id) not in self._readable_ids():
                return _FORBIDDEN
            case ["subjects", subject, *_] if self.readable is not None and subject not in self.readable:
                return _FORBIDDEN
            case ["subjects"]:
                return 200, [subject for subject in self.subjects if self.readable is None or subject in self.readable]
            case ["schemas", "ids", id]:
                if 0 < int(id) <= len(self.schemas):
                    return 200, self.schemas[int(id) - 1]
                return _NO_SCHEMA
            case ["subjects", subject, "versions"] if body:
                self.schemas += [] if schema in self.schemas else [schema]
                versions = self.subjects.setdefault(subject, [])
                versions += [] if schema in versions else [schema]
                return 200, self._version(subject, schema)
            case ["subjects", subject] if schema in self.subjects.get(subject, ()):
                return 200, self._version(subject, schema)
            case ["subjects", subject, "versions", version] if subject in self.subjects:
                place = -1 if version == "latest" else int(version) - 1
                return 200, self._version(subject, self.subjects[subject][place])
            case ["subjects", *_]:
                return 404, {"error_code": 40401, "message": "Subject not found"}
        return 404, {"error_code": 404, "message": "HTTP 404 Not Found"}

    def _context_of(self, id, subject):
        """As Confluent's registry does, it looks in the other contexts if the subject hasn't the id in this one."""
        for name, context in {"": self, **self.contexts}.items():
            if any(context.schemas.index(schema) + 1 == id for schema in context.subjects.get(subject, ())):
                return name
        return None

    def _readable_ids(self):
        return {self.schemas.index(schema) + 1 for name in self.readable for schema in self.subjects.get(name, ())}

    def _version(self, subject, schema):
        place = {"id": self.schemas.index(schema) + 1, "version": self.subjects[subject].index(schema) + 1}
        return schema | place | {"subject": subject, "guid": _guid(schema)}


def _guid(schema):
    return str(uuid5(NAMESPACE_OID, json.dumps(schema)))


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.registry.authorization = self.headers.get("Authorization")
        status, answer = self.server.registry.answer(self.path, json.loads(body) if body else None)
        data = json.dumps(answer).encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)

    do_POST = do_GET

    def log_message(self, *_):
        pass

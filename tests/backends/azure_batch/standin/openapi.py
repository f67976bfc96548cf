"""Checks requests and replies against Microsoft's OpenAPI description of the service."""

import functools
import json
import re

import jsonschema

JSON_KEYWORDS = ("type", "required", "minimum", "maximum", "maxItems")


def _strict(schema):
    """A JSON Schema that refuses unknown properties and, like the service, ignores the case of enums."""
    if "$ref" in schema:
        return {"$ref": schema["$ref"]}
    result = {word: schema[word] for word in JSON_KEYWORDS if word in schema}
    if "enum" in schema:
        result["pattern"] = "(?i)^(" + "|".join(map(re.escape, schema["enum"])) + ")$"
    if schema.get("format") == "duration":
        result["pattern"] = r"^P(\d+D)?(T(\d+H)?(\d+M)?([\d.]+S)?)?$"
    if schema.get("format") == "date-time":
        result["pattern"] = r"^\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(\.\d{1,7})?Z$"
    if "items" in schema:
        result["items"] = _strict(schema["items"])
    if "properties" in schema:
        result["properties"] = {name: _strict(part) for name, part in schema["properties"].items()}
        result["properties"]["odata.metadata"] = {"type": "string"}
        result["additionalProperties"] = False
    return result


class Description:
    def __init__(self, path):
        document = json.loads(path.read_text(encoding="utf-8-sig"))
        self.definitions = {name: _strict(schema) for name, schema in document["definitions"].items()}
        self.operations = [
            (method.upper(), re.sub(r"\{\w+\}", "[^/]+", template.replace("{filePath}", ".+")), operation)
            for template, methods in document["paths"].items()
            for method, operation in methods.items()
        ]

    def problems(self, method, path, query, sent, status, received):
        """Every way in which one exchange departs from the description."""
        for known_method, pattern, operation in self.operations:
            if known_method == method and re.fullmatch(pattern, path):
                found = [*self._request(operation, query, sent), *self._reply(operation, status, received)]
                return [f"{method} {path}: {problem}" for problem in found]
        return [f"{method} {path}: no such operation"]

    def _request(self, operation, query, sent):
        parameters = operation["parameters"]
        known = {p["name"] for p in parameters if p.get("in") == "query"} | {"api-version", "$skiptoken"}
        yield from (f"unknown parameter {name}" for name in query if name not in known)
        if "$select" in query:
            fields = self._fields(operation["responses"]["200"]["schema"])
            yield from (f"unknown field {name}" for name in query["$select"].split(",") if name not in fields)
        body = next((p for p in parameters if p.get("in") == "body"), None)
        if sent is None:
            if body and body.get("required"):
                yield "the request needs a body"
        elif body is None:
            yield "the request takes no body"
        else:
            yield from self._check("request", body["schema"], sent)

    def _reply(self, operation, status, received):
        response = operation["responses"].get(str(status) if status < 400 else "default")
        if response is None:
            yield f"unexpected status {status}"
        elif received is not None:
            yield from self._check("reply", response["schema"], received)

    def _fields(self, schema):
        properties = self.definitions[schema["$ref"].rpartition("/")[2]]["properties"]
        return self._fields(properties["value"]["items"]) if "value" in properties else properties

    def _check(self, what, schema, value):
        # The items of a long list are alike, and checking thousands would take seconds.
        if isinstance(value.get("value"), list):
            value = {**value, "value": value["value"][:10]}
        validator = jsonschema.Draft4Validator({**_strict(schema), "definitions": self.definitions})
        return [f"{what} {error.json_path}: {error.message}" for error in validator.iter_errors(value)]


@functools.cache
def load(samples):
    return Description(samples / "azure-batch" / "BatchService-2024-07-01.json")

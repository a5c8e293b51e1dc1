// Writes names and values in the plan's language, so that nobody's text is ever taken for a part of a query.

const RESERVED = /^(let|var|declare|select|rule|stream|from|where|when|do|as|and|or|not|in|is|like|between|case|then|else|end|null|true|false)$/i;

export const quoted = (name) => (/^[a-z_]\w*$/i.test(name) && !RESERVED.test(name) ? name : `"${name}"`);
export const literal = (value) => (typeof value === "string" ? `'${value.replaceAll("'", "''")}'` : String(value));
export const isNumber = (type) => /^(BYTE|INTEGER|UINT|BIGINT|RATIONAL|DECIMAL|FLOAT|DOUBLE)$/.test(type);

// Encodes arrays in PostgreSQL's binary format, which pg sends unchanged. The text format would escape every quote
// of every JSON record, and the server would have to unescape it.
const TEXT_OID = 25;
const FLOAT8_OID = 701;
const HEADER_BYTES = 20;
const NULL_LENGTH = -1;

function allocateArray(dataBytes: number, length: number, elementOid: number): Buffer {
  const buffer = Buffer.allocUnsafe(HEADER_BYTES + dataBytes);
  // The header: dimension count, has-nulls flag, element type, length and lower bound.
  [1, 1, elementOid, length, 1].forEach((field, index) => {
    buffer.writeInt32BE(field, index * 4);
  });
  return buffer;
}

export function encodeTextArray(values: readonly (string | undefined)[]): Buffer {
  let dataBytes = 0;
  for (const value of values) dataBytes += 4 + (value === undefined ? 0 : Buffer.byteLength(value));
  const buffer = allocateArray(dataBytes, values.length, TEXT_OID);
  let offset = HEADER_BYTES;
  for (const value of values) {
    const byteCount = value === undefined ? 0 : buffer.write(value, offset + 4);
    offset = buffer.writeInt32BE(value === undefined ? NULL_LENGTH : byteCount, offset) + byteCount;
  }
  return buffer;
}

export function encodeFloatArray(values: readonly (number | undefined)[]): Buffer {
  const buffer = allocateArray(values.length * 12, values.length, FLOAT8_OID);
  let offset = HEADER_BYTES;
  for (const value of values) {
    offset = buffer.writeInt32BE(value === undefined ? NULL_LENGTH : 8, offset);
    if (value !== undefined) offset = buffer.writeDoubleBE(value, offset);
  }
  return buffer.subarray(0, offset);
}

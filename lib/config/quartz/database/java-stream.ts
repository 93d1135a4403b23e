// Parses Java's Object Serialization Stream Protocol into plain data. It loads no class and runs no code.
import { CitrineError } from "../../../common/errors.ts";
import { decodeModifiedUtf8 } from "../../../common/modified-utf8.ts";
import { MAX_NESTING_DEPTH } from "../../source.ts";

/** A `Buffer` is primitive data that a `writeObject` method wrote. */
export type JavaValue = null | boolean | number | bigint | string | Buffer | JavaObject | JavaValue[];

export class JavaObject {
  readonly className: string;
  /** The fields of its class and of the superclasses. */
  readonly fields = new Map<string, JavaValue>();
  /** What its `writeObject` methods wrote after the fields, such as the elements of a collection. */
  readonly annotations: JavaValue[] = [];

  constructor(className: string) {
    this.className = className;
  }
}

class ClassDescriptor {
  readonly name: string;
  readonly fields: { typeCode: string; name: string }[] = [];
  flags = 0;
  /** From the topmost superclass to this class. Empty while the descriptor is being read. */
  hierarchy: ClassDescriptor[] = [];

  constructor(name: string) {
    this.name = name;
  }
}

const STREAM_HEADER = "aced0005";
const FIRST_HANDLE = 0x7e0000;
const TAGS = {
  null: 0x70,
  reference: 0x71,
  classDescriptor: 0x72,
  object: 0x73,
  string: 0x74,
  array: 0x75,
  class: 0x76,
  blockData: 0x77,
  endBlockData: 0x78,
  longBlockData: 0x7a,
  longString: 0x7c,
  proxyClassDescriptor: 0x7d,
  enum: 0x7e,
};
const FLAGS = { writeMethod: 0x01, externalizable: 0x04 };

export const isJavaStream = (bytes: Buffer): boolean => bytes.toString("hex", 0, 4) === STREAM_HEADER;

/** Returns the first object of the stream. Throws `INVALID_DATA` if the stream is malformed. */
export function parseJavaStream(bytes: Buffer): JavaValue {
  if (!isJavaStream(bytes)) throw new CitrineError("INVALID_DATA", "The value is not a serialized Java object.");
  return new StreamParser(bytes).readValue();
}

class StreamParser {
  readonly #bytes: Buffer;
  readonly #handles: (JavaValue | ClassDescriptor)[] = [];
  #offset = STREAM_HEADER.length / 2;
  #depth = 0;

  constructor(bytes: Buffer) {
    this.#bytes = bytes;
  }

  readValue(): JavaValue {
    const content = this.#readContent();
    return content instanceof ClassDescriptor ? new JavaObject("java.io.ObjectStreamClass") : content;
  }

  #readContent(): JavaValue | ClassDescriptor {
    if (++this.#depth > MAX_NESTING_DEPTH) throw this.#createError(`it is nested more than ${MAX_NESTING_DEPTH} deep`);
    const content = this.#readTagged(this.#consume(1).readUInt8());
    this.#depth -= 1;
    return content;
  }

  #readTagged(tag: number): JavaValue | ClassDescriptor {
    switch (tag) {
      case TAGS.null:
        return null;
      case TAGS.reference: {
        const content = this.#handles[this.#readUint32() - FIRST_HANDLE];
        if (content === undefined) throw this.#createError("a reference has no target");
        return content;
      }
      case TAGS.string:
        return this.#addHandle(this.#readString());
      case TAGS.longString:
        return this.#addHandle(decodeModifiedUtf8(this.#consume(Number(this.#consume(8).readBigUInt64BE()))));
      case TAGS.blockData:
        return this.#consume(this.#consume(1).readUInt8());
      case TAGS.longBlockData:
        return this.#consume(this.#readUint32());
      case TAGS.classDescriptor:
      case TAGS.proxyClassDescriptor:
        return this.#readNewDescriptor(tag === TAGS.proxyClassDescriptor);
      case TAGS.object:
        return this.#readObject();
      case TAGS.array:
        return this.#readArray();
      case TAGS.class:
        this.#readDescriptor();
        return this.#addHandle(new JavaObject("java.lang.Class"));
      case TAGS.enum: {
        const constant = this.#addHandle(new JavaObject(this.#readDescriptor().name));
        constant.fields.set("name", this.readValue());
        return constant;
      }
      default:
        throw this.#createError(`the tag 0x${tag.toString(16)} is unexpected`);
    }
  }

  #readNewDescriptor(isProxy: boolean): ClassDescriptor {
    const descriptor = this.#addHandle(new ClassDescriptor(isProxy ? "java.lang.reflect.Proxy" : this.#readString()));
    if (isProxy) {
      for (let interfaceCount = this.#readUint32(); interfaceCount > 0; interfaceCount--) this.#readString();
    } else {
      // The flags follow the 8 bytes of serialVersionUID.
      descriptor.flags = this.#consume(9).readUInt8(8);
      for (let fieldCount = this.#consume(2).readUInt16BE(); fieldCount > 0; fieldCount--) {
        const typeCode = this.#consume(1).toString("latin1");
        descriptor.fields.push({ typeCode, name: this.#readString() });
        // The declared class of the field.
        if (typeCode === "L" || typeCode === "[") this.readValue();
      }
    }
    this.#readAnnotations([]);
    const superclass = this.#readContent();
    descriptor.hierarchy = [...(superclass === null ? [] : this.#toDescriptor(superclass).hierarchy), descriptor];
    if (descriptor.hierarchy.length > MAX_NESTING_DEPTH) throw this.#createError("a class has too many superclasses");
    return descriptor;
  }

  #readDescriptor(): ClassDescriptor {
    return this.#toDescriptor(this.#readContent());
  }

  #toDescriptor(content: JavaValue | ClassDescriptor): ClassDescriptor {
    if (content instanceof ClassDescriptor && content.hierarchy.length > 0) return content;
    throw this.#createError("a class descriptor is missing");
  }

  #readObject(): JavaObject {
    const descriptor = this.#readDescriptor();
    const object = this.#addHandle(new JavaObject(descriptor.name));
    for (const { fields, flags } of descriptor.flags & FLAGS.externalizable ? [descriptor] : descriptor.hierarchy) {
      for (const { typeCode, name } of fields) object.fields.set(name, this.#readField(typeCode));
      if (flags & (FLAGS.writeMethod | FLAGS.externalizable)) this.#readAnnotations(object.annotations);
    }
    return object;
  }

  #readArray(): JavaValue[] {
    const typeCode = this.#readDescriptor().name.charAt(1);
    const items = this.#addHandle<JavaValue[]>([]);
    for (let itemCount = this.#readUint32(); itemCount > 0; itemCount--) items.push(this.#readField(typeCode));
    return items;
  }

  #readAnnotations(annotations: JavaValue[]): void {
    while (this.#bytes[this.#offset] !== TAGS.endBlockData) annotations.push(this.readValue());
    this.#offset += 1;
  }

  #readField(typeCode: string): JavaValue {
    switch (typeCode) {
      case "Z":
        return this.#consume(1).readUInt8() !== 0;
      case "B":
        return this.#consume(1).readInt8();
      case "C":
        return String.fromCharCode(this.#consume(2).readUInt16BE());
      case "S":
        return this.#consume(2).readInt16BE();
      case "I":
        return this.#consume(4).readInt32BE();
      case "J":
        return this.#consume(8).readBigInt64BE();
      case "F":
        return this.#consume(4).readFloatBE();
      case "D":
        return this.#consume(8).readDoubleBE();
      default:
        return this.readValue();
    }
  }

  #readUint32(): number {
    return this.#consume(4).readUInt32BE();
  }

  #readString(): string {
    return decodeModifiedUtf8(this.#consume(this.#consume(2).readUInt16BE()));
  }

  #consume(byteCount: number): Buffer {
    if (byteCount > this.#bytes.length - this.#offset) throw this.#createError("it is truncated");
    this.#offset += byteCount;
    return this.#bytes.subarray(this.#offset - byteCount, this.#offset);
  }

  #addHandle<T extends JavaValue | ClassDescriptor>(content: T): T {
    this.#handles.push(content);
    return content;
  }

  #createError(reason: string): CitrineError {
    return new CitrineError(
      "INVALID_DATA",
      `The serialized Java object is invalid at byte ${this.#offset}: ${reason}.`,
    );
  }
}

export function getClassName(value: JavaValue | undefined): string {
  if (value instanceof JavaObject) return value.className;
  if (value === null || value === undefined) return "null";
  return typeof value === "string" ? "java.lang.String" : "array";
}

/** Returns a field of `value`, or null if there is no such field. */
export const getField = (value: JavaValue, name: string): JavaValue =>
  value instanceof JavaObject ? (value.fields.get(name) ?? null) : null;

/** Returns the elements of an `ArrayList` or a `TreeSet`, or the alternating keys and values of a `HashMap`. */
export function listElements(collection: JavaValue): JavaValue[] {
  const className = getClassName(collection);
  if (!/^java\.util\.(ArrayList|TreeSet|(Linked)?HashMap)$/.test(className))
    throw new CitrineError("INVALID_DATA", `Expected a Java collection; received ${className}.`);
  // The elements follow the block that has their count. A TreeSet writes its comparator before it.
  const { annotations } = collection as JavaObject;
  return annotations.slice(annotations.findIndex(Buffer.isBuffer) + 1);
}

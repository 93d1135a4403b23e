export type Mutable<T> = { -readonly [Field in keyof T]: T[Field] };

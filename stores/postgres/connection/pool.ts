// Apart from the connector, so that the published types do not need those of `pg`.

/** A `Pool` of the `pg` package. */
export interface ConnectionPool {
  connect(): Promise<unknown>;
  readonly totalCount: number;
}

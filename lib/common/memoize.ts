/**
 * Caches up to `limit` results. A full cache is cleared: unlike LRU eviction that costs nothing on a hit, and entries
 * that are still in use are soon recomputed.
 */
export function memoize<K, V extends object | string>(limit: number, compute: (key: K) => V): (key: K) => V {
  const results = new Map<K, V>();
  return (key) => {
    let result = results.get(key);
    if (result === undefined) {
      result = compute(key);
      if (results.size >= limit) results.clear();
      results.set(key, result);
    }
    return result;
  };
}

import { distance } from "fastest-levenshtein";

const MAX_LISTED_CHOICES = 40;

const normalizeName = (name: string): string => name.toLowerCase().replace(/[-_ ]/g, "");

/** Returns the choice with the smallest edit distance from `input`, if `input` is close enough to be a typo of it. */
export function findClosestMatch(input: string, choices: Iterable<string>): string | undefined {
  const normalized = normalizeName(input);
  let closest: string | undefined;
  let distanceLimit = Math.min(normalized.length, normalized.length < 4 ? 2 : normalized.length < 10 ? 3 : 4);
  for (const choice of choices) {
    if (Math.abs(choice.length - input.length) > 2 * distanceLimit) continue;
    const editDistance = distance(normalized, normalizeName(choice));
    if (editDistance < distanceLimit) [closest, distanceLimit] = [choice, editDistance];
  }
  return closest;
}

/** Returns a sentence that suggests the closest of `choices`, or else lists them. `label` is a plural noun. */
export function formatSuggestion(input: string, choices: readonly string[], label: string): string {
  const closest = findClosestMatch(input, choices);
  if (closest !== undefined) return `Did you mean "${closest}"?`;
  if (choices.length === 0) return `There are no ${label}.`;
  const suffix = choices.length > MAX_LISTED_CHOICES ? " and more" : "";
  return `The ${label} are ${choices.slice(0, MAX_LISTED_CHOICES).join(", ")}${suffix}.`;
}

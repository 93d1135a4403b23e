// A literal, since a bundle has no package.json. The package spec compares the two.
export const VERSION: string = "0.2.0";

export default function count(fire) {
  const runs = (fire.data?.runs ?? 0) + 1;
  fire.save({ runs });
  fire.note({ runs });
}

import { FileStore } from "citrine-scheduler/stores";
import { openShop } from "./shop.mjs";

const shop = await openShop({ store: new FileStore("state"), sendMail: ({ text }) => console.log(text) });
shop.server.listen(process.env.PORT ?? 3000, "127.0.0.1", () => console.log(`On port ${shop.server.address().port}`));
for (const signal of ["SIGINT", "SIGTERM"]) process.once(signal, () => shop.close());

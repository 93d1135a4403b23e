export default {
  async Greet({ host, agentGroupName, parameters }) {
    console.error(`The host ${host} received the launch ${agentGroupName}: hello, ${parameters.whom}!`);
  },
};
